"""A hard limit on a day's traffic. The day is running time, since the date may be 1970."""

import math
import time
from collections.abc import Callable
from typing import Annotated

import msgspec

from acclimate.device.folder import StateFolder
from acclimate.errors import InputError, TrainerError
from acclimate.formats.container import Container

DEFAULT_MB = 500.0
DAY_S = 86_400.0
_UPLOAD_SHARE = 0.8  # the rest is kept for profiles and rollbacks
_ADVANCE_BYTES = (2**14, 2**20)
_SAVE_INTERVAL_S = 600.0
_RETRY_S = 30.0


class _Record(msgspec.Struct):
    used_bytes: Annotated[int, msgspec.Meta(ge=0)]
    elapsed_s: Annotated[float, msgspec.Meta(ge=0)]


_FILE = Container("budget", 1, _Record, max_bytes=2**10)


class Budget:
    """Bytes are written down in advance and in bulk, so a power cut can only overstate them."""

    def __init__(
        self, folder: StateFolder, megabytes: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        if not 0 < megabytes < 1e9:
            raise InputError(f"the budget is {megabytes} MB a day: give a number above 0")
        self._folder, self._clock = folder, clock
        self.limit = math.floor(megabytes * 1e6)
        record = folder.read("budget", lambda data: _FILE.unpack(data)[0]) or _Record(0, 0)
        self.used = self._recorded = self._used_before = record.used_bytes
        self._saved_at = clock()
        self._dawn = self._saved_at - record.elapsed_s

    def left(self) -> int:
        now = self._clock()
        if now - self._dawn >= DAY_S:
            self._dawn, self.used, self._used_before = now, 0, 0
            self._record(0)
        elif now - self._saved_at >= _SAVE_INTERVAL_S:  # or daily restarts would stop the clock
            self._record(self._recorded)
        return max(self.limit - self.used, 0)

    def require(self, size: int, *, upload: bool = False) -> None:
        if size + upload * (1 - _UPLOAD_SHARE) * self.limit > self.left():
            raise self.spent(upload=upload)

    def spent(self, *, upload: bool = False) -> TrainerError:
        return TrainerError(
            f"The day's budget of {self.limit / 1e6:g} MB has no room for "
            f"{'uploads' if upload else 'downloads'}: wait, or raise --budget-mb (budget_mb=)",
            retry_after_s=_RETRY_S,
        )

    def charge(self, size: int) -> None:
        self.used += size
        if self.used > self._recorded:
            # The advance grows with this run's traffic, so that a crash loop wastes little.
            least, most = _ADVANCE_BYTES
            self._record(self.used + min(max(self.used - self._used_before, least), most))

    def close(self) -> None:
        self._record(self.used)

    def _record(self, used: int) -> None:
        self._recorded, self._saved_at = used, self._clock()
        self._folder.write("budget", _FILE.pack(_Record(used, self._saved_at - self._dawn), {}))
