"""Chooses the frames to upload: every new one, until the condition's budget is spent.

Ranking them by uncertainty or novelty would cost a second pass, and delay the profile.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from acclimate.device.backends import Model, Output
from acclimate.formats import thumbnail
from acclimate.formats.arrays import Floats, Pixels

BUDGET = 330
"""The most frames that a device uploads for one condition."""
SAMPLE = 40
"""The most where the fleet has learned the condition, but from few classes."""

_WINDOW = 16
_MAX_HELD = 48  # a mild shift is told from content by the refit at 40 frames
_PATIENCE_FRAMES = 150  # on a quiet scene, do not wait for a full window


class Candidate(NamedTuple):
    frame: Pixels
    thumbnail: Floats
    descriptor: Floats
    output: Output


class Selector:
    """The selection state of one condition."""

    def __init__(self) -> None:
        self._window: deque[Candidate] = deque(maxlen=_MAX_HELD)
        self._waited = 0
        self._released = np.zeros((0, thumbnail.LENGTH), np.float32)

    def offer(self, candidate: Candidate, *, hold: bool = False) -> list[Candidate] | None:
        """Returns a window of distinct frames when it is time to `choose` from them.

        With `hold` it is never time, and the latest frames wait.
        """
        if self._is_new(candidate):
            self._window.append(candidate)
        self._waited += bool(self._window)
        if hold or (len(self._window) < _WINDOW and self._waited < _PATIENCE_FRAMES):
            return None
        window = [self._window.popleft() for _ in range(min(len(self._window), _WINDOW))]
        self._released = np.vstack([self._released, *(other.thumbnail for other in window)])
        self._waited = 0
        return window

    def drop_window(self) -> None:
        self._window.clear()
        self._waited = 0

    def choose(self, window: list[Candidate], model: Model) -> list[Candidate]:
        """All of them. The benchmark's selectors drop some, and may ask their `model` again."""
        return window

    def _is_new(self, candidate: Candidate) -> bool:
        seen = np.array([other.thumbnail for other in self._window]), self._released
        return not any(thumbnail.is_duplicate(candidate.thumbnail, others) for others in seen)
