"""Runs the API and the trainer side by side in one process."""

import logging
import socket
import ssl
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import filelock
import numpy as np
import uvicorn

from acclimate.cloud.activity import Activity
from acclimate.cloud.api import create_app
from acclimate.cloud.database import Database
from acclimate.cloud.teachers import Teacher
from acclimate.cloud.trainer import Settings, Trainer
from acclimate.cloud.uploads import Retention
from acclimate.cloud.workers import LocalWorkers, Stopping, Workers
from acclimate.errors import TrainerError
from acclimate.formats.bundle import Bundle, Header

_IDLE_S = 0.25
_RETRY_S = 30.0
_STOP_TIMEOUT_S = 60.0
_KEEP_ALIVE_S = 75  # longer than a device's, so that the device is the one to hang up
_log = logging.getLogger("acclimate")


class Server:
    """Binds its port at once, so that a clash shows before the teacher is loaded."""

    def __init__(
        self,
        host: str = "127.0.0.1",
        port: int = 0,
        tls: tuple[Path, Path] | None = None,
        *,
        allow_http: bool = False,
    ) -> None:
        self._tls, self._allow_http, self.activity = tls, allow_http, Activity()
        try:
            if tls:
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*tls)
        except OSError as error:
            raise TrainerError(f"cannot load the TLS certificate and key: {error}") from error
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._socket = socket.create_server((host, port), family=family, backlog=2048)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except OSError as error:
            raise TrainerError(
                f"cannot listen on {host} port {port} ({error.strerror}): choose another --port"
            ) from error
        name = f"[{host}]" if ":" in host else host
        self.url = f"{'https' if tls else 'http'}://{name}:{self._socket.getsockname()[1]}"
        self.idle = threading.Event()
        """Set while the trainer has nothing to do."""
        self._stopping = threading.Event()

    @contextmanager
    def running(
        self,
        bundle: Bundle,
        database: Database,
        teacher: Teacher,
        settings: Settings | None = None,
        workers: Workers | None = None,
    ) -> Iterator[None]:
        """Serve and train, on background threads, for the length of the block."""
        settings, rng = settings or Settings(), np.random.default_rng(0)
        workers = workers or LocalWorkers(bundle, teacher, self._checkpoint)
        new = partial(Trainer, bundle, database, teacher, rng, settings, workers, self.activity)
        thread = threading.Thread(target=self._train, args=(new,), name="trainer", daemon=True)
        with self.answering(database, bundle.header, settings.retention):
            thread.start()
            try:
                yield
            finally:
                self._stopping.set()
                thread.join(_STOP_TIMEOUT_S)

    @contextmanager
    def answering(
        self, database: Database, model: Header, retention: Retention | None = None
    ) -> Iterator[None]:
        """The API alone."""
        certificate, key = self._tls or (None, None)
        config = uvicorn.Config(
            create_app(database, model, retention, self.activity, allow_http=self._allow_http),
            log_level="warning",
            ssl_certfile=certificate,
            ssl_keyfile=key,
            timeout_keep_alive=_KEEP_ALIVE_S,
            timeout_graceful_shutdown=5,
        )
        api = uvicorn.Server(config)
        thread = threading.Thread(target=api.run, args=([self._socket],), name="acclimate-api")
        thread.start()
        try:
            yield
        finally:
            api.should_exit = True
            thread.join()
            self._socket.close()

    def _checkpoint(self) -> None:
        self.idle.clear()
        if self._stopping.is_set():
            raise Stopping

    def _train(self, new_trainer: Callable[[], Trainer]) -> None:
        while not self._stopping.is_set():
            try:
                trainer = new_trainer()
                while not self._stopping.is_set():
                    worked, self.activity.failing = trainer.step(time.time()), False
                    (self.idle.clear if worked or trainer.training else self.idle.set)()
                    self._stopping.wait(0 if worked else _IDLE_S)
            except Stopping:
                return
            except Exception:
                self.activity.failing = True
                _log.exception("Training failed. It will restart from the stored state")
                self._stopping.wait(_RETRY_S)


@contextmanager
def sole_trainer(database: Database) -> Iterator[None]:
    """Two trainers on one state would number the same profile twice. A kill frees the lock."""
    try:
        lock = filelock.FileLock(database.folder / "serve.lock").acquire(blocking=False)
    except filelock.Timeout as error:
        raise TrainerError(
            f"another `acclimate serve` is using {database.folder}: stop it, or choose another "
            "--state"
        ) from error
    with lock:
        yield


def allow_many_connections() -> None:
    """Each device keeps one open, and the usual limit is 1,024. It affects the whole process."""
    if sys.platform == "linux":
        import resource

        resource.setrlimit(
            resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2
        )
