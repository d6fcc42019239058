"""The one file layout behind every format: a version line, a checksum, JSON and tensors.

    acclimate <kind> <version>\\n | CRC-32 of the rest | JSON length | JSON | safetensors

Both integers are 4 bytes, little-endian. A compressed kind deflates the safetensors part.
"""

import os
import re
import struct
import tempfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Generic, TypeVar

import msgspec
import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from acclimate.errors import FormatError
from acclimate.formats.arrays import Array

Header = TypeVar("Header", bound=msgspec.Struct)
Name = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-z][0-9a-z-]{0,63}\Z")]
"""An id that is safe in a path, a URL and a log."""

_FIRST_LINE = re.compile(rb"acclimate ([a-z-]{1,16}) ([0-9]{1,4})\n")
_WORD = struct.Struct("<I")


@dataclass(frozen=True)
class Container(Generic[Header]):
    """Reads and writes one kind of file."""

    kind: str
    version: int
    header: type[Header]
    max_bytes: int
    compressed: bool = False

    def pack(self, header: Header, tensors: Mapping[str, Array]) -> bytes:
        text = msgspec.json.encode(header)
        data = safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in tensors.items()})
        body = _WORD.pack(len(text)) + text + (zlib.compress(data) if self.compressed else data)
        line = f"acclimate {self.kind} {self.version}\n".encode()
        return line + _WORD.pack(zlib.crc32(body)) + body

    def unpack(self, data: bytes) -> tuple[Header, dict[str, Array]]:
        body = self._checked_body(data)
        try:
            end = _WORD.size + _WORD.unpack_from(body)[0]
            header = msgspec.json.decode(body[_WORD.size : end], type=self.header)
            packed = body[end:]
            tensors = safetensors.numpy.load(
                zlib.decompressobj().decompress(packed, self.max_bytes)
                if self.compressed
                else bytes(packed)
            )
        except (
            msgspec.DecodeError,
            SafetensorError,
            struct.error,
            zlib.error,
            KeyError,  # a tensor type that NumPy lacks
            RecursionError,
            ValueError,
        ) as error:
            raise FormatError(f"the {self.kind} is malformed ({error})") from error
        if not all(np.isfinite(t).all() for t in tensors.values() if t.dtype.kind == "f"):
            raise FormatError(f"the {self.kind} holds numbers that are not finite")
        return header, tensors

    def read(self, path: Path) -> bytes:
        """The file's bytes, refused unread if it is too large to be of this kind."""
        self._check_size(path.stat().st_size)
        return path.read_bytes()

    def tensor(
        self, tensors: Mapping[str, Array], name: str, dtype: str, *shape: int | None
    ) -> Array:
        """One tensor, checked for type and shape. `None` stands for any length."""
        found = tensors.get(name)
        if (
            found is None
            or found.dtype != dtype
            or found.ndim != len(shape)
            or any(want not in (None, got) for want, got in zip(shape, found.shape, strict=True))
        ):
            raise FormatError(f"the {self.kind} has no {dtype} tensor {name!r} of shape {shape}")
        return found

    def _check_size(self, size: int) -> None:
        if size > self.max_bytes:
            raise FormatError(f"the {self.kind} is over the limit of {self.max_bytes:,} bytes")

    def _checked_body(self, data: bytes) -> memoryview:
        self._check_size(len(data))
        line = _FIRST_LINE.match(data)
        if line is None:
            raise FormatError(f"this is not an Acclimate {self.kind}")
        kind, version = line[1].decode(), int(line[2])
        if kind != self.kind:
            raise FormatError(f"this is an Acclimate {kind}, not a {self.kind}")
        if version != self.version:
            raise FormatError(
                f"the {kind} has format version {version} and this release reads version "
                f"{self.version}: upgrade Acclimate"
            )
        start = line.end() + _WORD.size
        body = memoryview(data)[start:]
        if data[line.end() : start] != _WORD.pack(zlib.crc32(body)):
            raise FormatError(f"the {kind} is damaged or incomplete: its checksum does not match")
        return body


def write_atomically(path: Path, data: bytes, mode: int = 0o600) -> None:
    """Replace a file so that a power cut leaves either the old one or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    handle, temporary = tempfile.mkstemp(dir=path.parent, prefix=".", suffix=".partial")
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        Path(temporary).chmod(mode)
        Path(temporary).replace(path)
    finally:
        Path(temporary).unlink(missing_ok=True)
    with suppress(OSError):  # not every system can sync a folder, which makes the rename last
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
