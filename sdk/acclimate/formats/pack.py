"""The profile pack: a signed manifest and its live profiles, for a device that has no link."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from acclimate.formats.container import Container


class _Header(msgspec.Struct):
    """Empty: all that a device relies on is signed."""


_FILE = Container("profiles", 1, _Header, max_bytes=2**30)


@dataclass(frozen=True)
class Pack:
    manifest: bytes
    profiles: dict[str, bytes]
    """By condition id."""

    def encode(self) -> bytes:
        files = {"manifest": self.manifest} | {f"profile/{k}": v for k, v in self.profiles.items()}
        return _FILE.pack(_Header(), {k: np.frombuffer(v, np.uint8) for k, v in files.items()})

    @classmethod
    def load(cls, path: Path) -> "Pack":
        return cls.decode(_FILE.read(path))

    @classmethod
    def decode(cls, data: bytes) -> "Pack":
        _, tensors = _FILE.unpack(data)
        manifest = _FILE.tensor(tensors, "manifest", "uint8", None).tobytes()
        names = (name for name in tensors if name.startswith("profile/"))
        return cls(manifest, {n.removeprefix("profile/"): tensors[n].tobytes() for n in names})
