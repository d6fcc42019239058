"""What a device tells the trainer about itself with each poll, for the status page."""

from typing import Annotated

import msgspec

HEADER = "Acclimate-Report"
_Word = Annotated[str, msgspec.Meta(max_length=64)]
_Amount = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class Report(msgspec.Struct, frozen=True):
    """Sent as JSON in the `HEADER` header. Its lists hold each value once, over all cameras."""

    backend: _Word
    ms_per_frame: Annotated[float, msgspec.Meta(ge=0, le=1e9)]
    conditions: Annotated[tuple[_Word, ...], msgspec.Meta(max_length=8)]
    faults: Annotated[tuple[_Word, ...], msgspec.Meta(max_length=8)]
    budget_used_bytes: _Amount
    budget_bytes: _Amount
