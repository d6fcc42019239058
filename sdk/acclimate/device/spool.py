"""The uploads that wait for the link. Those that a healthy link takes never touch the disk."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from acclimate.device.folder import StateFolder
from acclimate.formats.container import Container

MAX_BYTES = 32 * 2**20


class _Header(msgspec.Struct):
    """Empty: each tensor is an upload."""


_FILE = Container("spool", 1, _Header, max_bytes=2 * MAX_BYTES)


@dataclass(eq=False)
class _Batch:
    name: str
    frames: int
    size: int
    uploads: list[bytes] | None
    """`None` once they are on disk."""
    sent: int = 0


class Spool:
    """`offer` never waits. `save` and `send` may run at once, each on a thread of its own."""

    def __init__(self, folder: StateFolder) -> None:
        self._folder, self._disk = folder, threading.Lock()
        self._batches: deque[_Batch] = deque()
        self._number = 0
        for name in folder.names("spool-" + "[0-9]" * 12):
            self._number = int(name.removeprefix("spool-"))
            if uploads := folder.read(name, _decode):
                self._batches.append(_Batch(name, len(uploads), sum(map(len, uploads)), None))

    def __len__(self) -> int:
        return sum(batch.frames - batch.sent for batch in self._batches.copy())

    @property
    def room(self) -> int:
        """In bytes."""
        return MAX_BYTES - sum(batch.size for batch in self._batches.copy())

    def offer(self, uploads: Sequence[bytes]) -> int:
        """Returns how many of them, from the first on, there was room for."""
        count = int((np.cumsum([len(data) for data in uploads]) <= self.room).sum())
        if kept := list(uploads[:count]):
            self._number += 1
            name = f"spool-{self._number:012}"
            self._batches.append(_Batch(name, count, sum(map(len, kept)), kept))
        return count

    def save(self) -> None:
        """Move what waits in memory to the disk, if that takes it."""
        for batch in self._batches.copy():
            with self._disk:
                if batch.uploads and batch.sent < batch.frames:
                    tensors = {
                        f"{i:04}": np.frombuffer(data, np.uint8)
                        for i, data in enumerate(batch.uploads)
                    }
                    if self._folder.write(batch.name, _FILE.pack(_Header(), tensors)):
                        batch.uploads = None

    def send(self, deliver: Callable[[bytes], None], at_least: int) -> None:
        """Oldest first, in whole batches. If `deliver` raises, its upload stays first in line."""
        while self._batches and at_least > 0:
            batch = self._batches[0]
            uploads = batch.uploads or self._folder.read(batch.name, _decode) or []
            for data in uploads[batch.sent :]:
                deliver(data)
                batch.sent, at_least = batch.sent + 1, at_least - 1
            with self._disk:
                if self._batches.popleft().uploads is None:
                    self._folder.remove(batch.name)


def _decode(data: bytes) -> list[bytes]:
    return [tensor.tobytes() for _, tensor in sorted(_FILE.unpack(data)[1].items())]
