"""The manifest: the trainer's signed list of the fleet's conditions and their live profiles."""

from typing import Annotated

import msgspec

from acclimate.formats.container import Container, Name
from acclimate.formats.descriptor import Descriptor

MAX_BYTES = 8 * 2**20


class Entry(msgspec.Struct, frozen=True):
    condition: Name
    descriptor: Descriptor
    version: Annotated[int, msgspec.Meta(ge=0)]
    """The live profile's version, or 0 if there is none."""
    converged: bool
    """The trainer wants no more frames of this condition."""
    narrow: bool = False
    """It converged on few classes, so each device should still send a sample of what it sees."""


class Manifest(msgspec.Struct, frozen=True):
    model_id: Name
    sequence: Annotated[int, msgspec.Meta(ge=0)]
    """Rises with every change, rollbacks included, so that an old manifest cannot be replayed."""
    entries: tuple[Entry, ...] = ()

    def encode(self) -> bytes:
        return _FILE.pack(self, {})

    @staticmethod
    def decode(data: bytes) -> "Manifest":
        return _FILE.unpack(data)[0]


_FILE = Container("manifest", 1, Manifest, MAX_BYTES)
