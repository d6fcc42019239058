"""What a device keeps across restarts: its conditions, and the fleet's signed files."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
import numpy as np

from acclimate.device.conditions import Condition
from acclimate.errors import FormatError
from acclimate.formats.bundle import Bundle
from acclimate.formats.container import Container, Name, write_atomically
from acclimate.formats.descriptor import Descriptor

Content = TypeVar("Content")
_Natural = Annotated[int, msgspec.Meta(ge=0)]
_log = logging.getLogger("acclimate")


class _Record(msgspec.Struct):
    number: _Natural
    descriptor: Descriptor
    spread: float
    frames: _Natural
    fitted_on: _Natural
    refitting: bool
    needs_help: bool
    uploads: _Natural
    profile: tuple[Name, int] | None
    rejected: list[tuple[Name, int]]


class _Header(msgspec.Struct):
    conditions: list[_Record]
    trainer: bytes
    """The public key of the one that the uploads went to."""


_FILE = Container("conditions", 1, _Header, max_bytes=64 * 2**20)


class StateFolder:
    """One model's files under the state directory. With no directory it keeps nothing."""

    def __init__(self, root: Path | None, model_id: str) -> None:
        self._folder = None if root is None else root / model_id
        self._warned = False

    def read(self, name: str, parse: Callable[[bytes], Content]) -> Content | None:
        """A file's content. One that does not parse is renamed, not overwritten."""
        if self._folder is None or not (path := self._folder / name).exists():
            return None
        try:
            try:
                return parse(path.read_bytes())
            except FormatError as error:
                _log.warning("Setting %s aside and carrying on without it: %s", path, error)
                path.replace(path.with_name(f"{name}.unreadable"))
        except OSError as error:
            self._warn(error)
        return None

    def write(self, name: str, data: bytes) -> None:
        if self._folder is not None:
            try:
                write_atomically(self._folder / name, data)
            except OSError as error:
                self._warn(error)

    def remove(self, pattern: str, keep: Iterable[str] = ()) -> None:
        kept = set(keep)
        try:
            for path in self._folder.glob(pattern) if self._folder else ():
                if path.name not in kept:
                    path.unlink()
        except OSError as error:
            self._warn(error)

    def _warn(self, error: OSError) -> None:
        if not self._warned:
            self._warned = True
            _log.warning(
                "Cannot use the state folder %s (%s), so what is learned will be lost on a "
                "restart. Free some space, or choose a writable folder.",
                self._folder,
                error.strerror,
            )


def conditions_file(camera: str) -> str:
    """A camera's name is the user's text, so it is never part of a path."""
    digest = hashlib.sha256(camera.encode(errors="backslashreplace")).hexdigest()
    return f"conditions-{digest[:16]}" if camera else "conditions"


def encode_conditions(
    conditions: Iterable[Condition], unsent: Mapping[int, int], trainer: bytes
) -> bytes:
    """Uploads that are still `unsent`, by condition number, are not charged to the budget."""
    records, tensors = [], {}
    for condition in conditions:
        fields = {name: getattr(condition, name) for name in _Record.__struct_fields__}
        fields["descriptor"] = tuple(condition.descriptor.tolist())
        fields["uploads"] = max(condition.uploads - unsent.get(condition.number, 0), 0)
        records.append(_Record(**fields))
        if condition.statistics is not None:
            tensors[f"statistics/{condition.number}"] = np.stack(condition.statistics)
    return _FILE.pack(_Header(records, trainer), tensors)


def decode_conditions(data: bytes, bundle: Bundle, trainer: bytes) -> list[Condition]:
    """With another `trainer` than before, each condition has its whole budget again."""
    header, tensors = _FILE.unpack(data)
    conditions = []
    for record in header.conditions:
        fields = msgspec.structs.asdict(record)
        fields["descriptor"] = np.array(record.descriptor, np.float32)
        if trainer != header.trainer:
            fields |= {"uploads": 0, "rejected": []}
        if (name := f"statistics/{record.number}") in tensors:
            both = _FILE.tensor(tensors, name, "float32", 2, bundle.header.network.channels)
            fields["statistics"] = tuple(both)
        conditions.append(Condition(**fields))
    return conditions
