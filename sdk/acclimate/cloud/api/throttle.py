"""Each device's share of the API. Only the event loop's thread calls it."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from fastapi import HTTPException

REQUESTS_PER_S, BURST = 20, 2_000
MAX_UPLOADING, MAX_UPLOADING_PER_DEVICE = 256, 4


def later(status: int, reason: str, seconds: float) -> HTTPException:
    return HTTPException(status, reason, {"Retry-After": str(math.ceil(seconds))})


class Throttle:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._paid_off_at: dict[str, float] = {}
        self._uploading: Counter[str] = Counter()

    def request(self, device: str) -> None:
        """A leaky bucket, kept as the time at which it will be empty."""
        now = self._clock()
        paid_off_at = max(self._paid_off_at.get(device, now), now) + 1 / REQUESTS_PER_S
        if paid_off_at - now > BURST / REQUESTS_PER_S:
            raise later(429, f"a device may make {REQUESTS_PER_S} requests a second", 5)
        self._paid_off_at[device] = paid_off_at

    @contextmanager
    def upload(self, device: str) -> Iterator[None]:
        """Bounds the bodies that are in memory."""
        if self._uploading[device] >= MAX_UPLOADING_PER_DEVICE:
            raise later(429, f"a device may send {MAX_UPLOADING_PER_DEVICE} uploads at once", 5)
        if self._uploading.total() >= MAX_UPLOADING:
            raise later(503, "too many uploads are under way", 5)
        self._uploading[device] += 1
        try:
            yield
        finally:
            self._uploading -= Counter([device])
