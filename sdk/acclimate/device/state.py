"""A camera's conditions, as they are kept across restarts."""

import hashlib
from collections.abc import Iterable
from typing import Annotated

import msgspec
import numpy as np

from acclimate.device.conditions import Condition
from acclimate.formats.bundle import Bundle
from acclimate.formats.container import Container, Name
from acclimate.formats.descriptor import Descriptor

_Natural = Annotated[int, msgspec.Meta(ge=0)]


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


def conditions_file(camera: str) -> str:
    """A camera's name is the user's text, so it is never part of a path."""
    digest = hashlib.sha256(camera.encode(errors="backslashreplace")).hexdigest()
    return f"conditions-{digest[:16]}" if camera else "conditions"


def encode_conditions(conditions: Iterable[Condition], trainer: bytes) -> bytes:
    records, tensors = [], {}
    for condition in conditions:
        fields = {name: getattr(condition, name) for name in _Record.__struct_fields__}
        fields["descriptor"] = tuple(condition.descriptor.tolist())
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
