"""Chooses the frames worth uploading: CAA's MDCS (CVPR 2026), with duplicates dropped first."""

from typing import NamedTuple

import numpy as np

from acclimate.device.backends import Model, Output
from acclimate.formats import thumbnail
from acclimate.formats.arrays import Floats, Pixels, divergence, entropy

BUDGET = 330
"""The most frames that a device uploads for one condition."""
SAMPLE = 40
"""The most where the fleet has learned the condition, but from few classes."""

_WINDOW = 16
_SHORTLIST = 0.75  # of a window, the share that gets a second forward pass
_KEPT = 0.625  # high, since the budget pays most when it is spent early
_PATIENCE_FRAMES = 150  # on a quiet scene, do not wait for a full window
_CENTRES = 16


class Candidate(NamedTuple):
    frame: Pixels
    thumbnail: Floats
    descriptor: Floats
    output: Output


class Selector:
    """The selection state of one condition. `alpha` weighs uncertainty against novelty."""

    def __init__(self, alpha: float = 0.5) -> None:
        self._alpha = alpha
        self._window: list[Candidate] = []
        self._waited = 0
        self._chosen = np.zeros((0, thumbnail.LENGTH), np.float32)
        self._centres = Centres()

    def offer(self, candidate: Candidate) -> list[Candidate] | None:
        """Returns a window of distinct frames when it is time to `choose` from them."""
        waiting = np.array([other.thumbnail for other in self._window])
        if not any(thumbnail.is_duplicate(candidate.thumbnail, t) for t in (waiting, self._chosen)):
            self._window.append(candidate)
        self._waited += bool(self._window)
        if len(self._window) < _WINDOW and self._waited < _PATIENCE_FRAMES:
            return None
        window = self._window
        self.drop_window()
        return window

    def drop_window(self) -> None:
        self._window, self._waited = [], 0

    def choose(self, window: list[Candidate], model: Model) -> list[Candidate]:
        """The best of a window, best first. `model` is the one that classified them."""
        novelty = np.array([self._centres.step(c.output.features) for c in window])
        first = np.stack([candidate.output.probabilities for candidate in window])
        shortlist = self._best(entropy(first), novelty, round(_SHORTLIST * len(window)))
        first, novelty = first[shortlist], novelty[shortlist]
        views = (np.ascontiguousarray(window[index].frame[:, ::-1]) for index in shortlist)
        second = np.stack([model(view).probabilities for view in views])
        best = self._best(disagreement(first, second), novelty, round(_KEPT * len(window)))
        chosen = [window[shortlist[index]] for index in best]
        self._chosen = np.vstack([self._chosen, *(candidate.thumbnail for candidate in chosen)])
        return chosen

    def _best(self, uncertainty: Floats, novelty: Floats, count: int) -> list[int]:
        score = self._alpha * min_max(uncertainty) + (1 - self._alpha) * min_max(novelty)
        return [int(index) for index in np.argsort(-score, kind="stable")[:count]]


class Centres:
    """Online k-means on the directions of pooled features."""

    def __init__(self) -> None:
        self._centres: list[Floats] = []
        self._counts: list[int] = []

    def step(self, features: Floats) -> float:
        """Take one frame's. Returns its distance to the nearest centre."""
        point = features / (np.linalg.norm(features) + 1e-9)
        distances = np.linalg.norm(np.array(self._centres or [0 * point]) - point, axis=1)
        nearest = int(distances.argmin())
        if len(self._centres) < _CENTRES:
            self._centres.append(point)
            self._counts.append(1)
        else:
            self._counts[nearest] += 1
            self._centres[nearest] += (point - self._centres[nearest]) / self._counts[nearest]
        return float(distances[nearest])


def disagreement(first: Floats, second: Floats) -> Floats:
    return (divergence(first, second) + divergence(second, first)) / 2


def min_max(values: Floats) -> Floats:
    return np.asarray((values - values.min()) / (np.ptp(values) + 1e-12))
