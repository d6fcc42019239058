"""Sends uploads to the trainer and fetches its signed manifest and profiles."""

import logging
import random
import threading
import time
from collections.abc import Sequence
from typing import Protocol

from acclimate.device.folder import StateFolder
from acclimate.device.shelf import Shelf
from acclimate.device.spool import MAX_BYTES, Spool
from acclimate.errors import FormatError, TrainerError
from acclimate.formats.bundle import Bundle

_UPLOADS_PER_SYNC = 32
_EAGER_POLL_S = 2.0  # while the trainer is likely to be working on this device's uploads
_EAGER_FOR_S = 600.0
_IDLE_POLL_S = 30.0
_MAX_BACKOFF_S = 60.0
_CLOSE_TIMEOUT_S = 5.0

_log = logging.getLogger("acclimate")


class Transport(Protocol):
    """A way to the trainer. Each call raises `TrainerError` if it cannot be made now."""

    def upload(self, data: bytes) -> None:
        """Raises `FormatError` if the trainer will never take this upload."""

    def manifest(self, after: int) -> bytes | None:
        """The signed manifest, or `None` if its sequence number is not above `after`."""

    def profile(self, condition: str, version: int) -> bytes: ...

    def close(self) -> None: ...


class Uplink:
    """Without a transport it sends nothing, and serves the profiles that it has stored."""

    def __init__(
        self,
        bundle: Bundle,
        folder: StateFolder,
        transport: Transport | None = None,
        key: bytes | None = None,
    ) -> None:
        self._transport = transport
        self.shelf, self.spool = Shelf(bundle, folder, key), Spool(folder)
        self.uploaded_frames = self.uploaded_bytes = self.downloaded_bytes = 0
        self.problem: str | None = None
        self._offering, self._closed = threading.Lock(), False
        self._wake, self._closing = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="acclimate-uplink", daemon=True)

    @property
    def has_room(self) -> bool:
        return self._transport is not None and self.spool.room > MAX_BYTES / 8

    def offer(self, uploads: Sequence[bytes]) -> int:
        """Returns how many were taken."""
        with self._offering:
            taken = self.spool.offer(uploads)
        self.wake()
        return taken

    def wake(self) -> None:
        """Bring the next poll forward, unless the link is backing off."""
        self._wake.set()

    def sync(self) -> None:
        """One exchange, on the calling thread. A trainer that fails its signature gets no frame."""
        if self._transport is not None:
            signed = self._transport.manifest(self.shelf.fleet.manifest.sequence)
            self.downloaded_bytes += len(signed or b"")
            self.shelf.update(signed, self._download)
            self.spool.send(self._deliver, _UPLOADS_PER_SYNC)

    def start(self) -> None:
        """Keep calling `sync` in the background."""
        if self._transport is not None:
            self._thread.start()

    def close(self) -> None:
        """Give the spool a few seconds to drain, and save the rest."""
        self._closing.set()
        self._wake.set()
        if self._thread.is_alive():
            self._thread.join(_CLOSE_TIMEOUT_S)
        self._closed = True
        self.spool.save()

    def _run(self) -> None:
        assert self._transport is not None
        backoff_s, eager_until = 1.0, 0.0
        while True:
            self._wake.clear()
            closing, progress = self._closing.is_set(), self.uploaded_frames
            if self.spool:
                eager_until = time.monotonic() + _EAGER_FOR_S
            try:
                self.sync()
            except (TrainerError, FormatError) as error:
                if self._closed:
                    break
                if self.problem is None or _cause(str(error)) != _cause(self.problem):
                    _log.warning("%s. Inference carries on, and the device will retry.", error)
                self.problem = str(error)
                self.spool.save()
                if self.uploaded_frames > progress:  # a lossy link, not a dead one
                    backoff_s = 1.0
                asked_s = error.retry_after_s if isinstance(error, TrainerError) else 0
                if self._closing.wait(asked_s + backoff_s * random.uniform(0.5, 1)):
                    break
                backoff_s = min(2 * backoff_s, _MAX_BACKOFF_S)
                continue
            self.problem, backoff_s = None, 1.0
            if not self.spool:
                if closing:
                    break
                pause_s = _EAGER_POLL_S if time.monotonic() < eager_until else _IDLE_POLL_S
                self._wake.wait(pause_s * random.uniform(0.9, 1.1))
        self._transport.close()

    def _deliver(self, data: bytes) -> None:
        assert self._transport is not None
        if self._closed:  # the state folder, with its spool and budget, may have a new owner
            raise TrainerError("the classifier is closed")
        try:
            self._transport.upload(data)
            self.uploaded_frames += 1
        except FormatError as error:
            _log.warning("Dropping a frame that the trainer refused: %s", error)
        self.uploaded_bytes += len(data)

    def _download(self, condition: str, version: int) -> bytes:
        assert self._transport is not None
        signed = self._transport.profile(condition, version)
        self.downloaded_bytes += len(signed)
        return signed


def _cause(message: str) -> str:
    """Without the detail in brackets, which changes from one try to the next on a bad link."""
    return message.partition(" (")[0]
