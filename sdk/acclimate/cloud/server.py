"""Runs the API and the trainer side by side in one process."""

import logging
import socket
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import uvicorn

from acclimate.cloud.api import create_app
from acclimate.cloud.database import Database
from acclimate.cloud.teachers import Teacher
from acclimate.cloud.trainer import Settings, Trainer
from acclimate.errors import TrainerError
from acclimate.formats.bundle import Bundle

_IDLE_S = 0.25
_RETRY_S = 30.0
_log = logging.getLogger("acclimate")


class _Stopping(Exception):
    """Abandons a round. Its frames are stored, so the next start trains on them."""


class Server:
    """Binds its port at once, so that a clash shows before the teacher is loaded."""

    def __init__(
        self, host: str = "127.0.0.1", port: int = 0, tls: tuple[Path, Path] | None = None
    ) -> None:
        self._tls = tls
        try:
            if tls:
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*tls)
        except OSError as error:
            raise TrainerError(f"cannot load the TLS certificate and key: {error}") from error
        try:
            family = socket.AF_INET6 if ":" in host else socket.AF_INET
            self._socket = socket.create_server((host, port), family=family)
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
        self, bundle: Bundle, database: Database, teacher: Teacher, settings: Settings | None = None
    ) -> Iterator[None]:
        """Serve and train, on background threads, for the length of the block."""
        arguments = bundle, database, teacher, settings
        thread = threading.Thread(target=self._train, args=arguments, name="acclimate-trainer")
        with self.answering(database, bundle.header.model_id):
            thread.start()
            try:
                yield
            finally:
                self._stopping.set()
                thread.join()

    @contextmanager
    def answering(self, database: Database, model_id: str) -> Iterator[None]:
        """The API alone."""
        certificate, key = self._tls or (None, None)
        config = uvicorn.Config(
            create_app(database, model_id),
            log_level="warning",
            ssl_certfile=certificate,
            ssl_keyfile=key,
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

    def _train(
        self, bundle: Bundle, database: Database, teacher: Teacher, settings: Settings | None
    ) -> None:
        def checkpoint() -> None:
            self.idle.clear()
            if self._stopping.is_set():
                raise _Stopping

        rng = np.random.default_rng(0)
        while not self._stopping.is_set():
            try:
                trainer = Trainer(bundle, database, teacher, rng, settings, checkpoint)
                while not self._stopping.is_set():
                    if trainer.step(time.time()):
                        self.idle.clear()
                    else:
                        self.idle.set()
                        self._stopping.wait(_IDLE_S)
            except _Stopping:
                return
            except Exception:
                _log.exception("Training failed. It will restart from the stored state")
                self._stopping.wait(_RETRY_S)
