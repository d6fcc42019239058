"""CAA's sampling score, MDCS: doubt between two views, and distance from what has been seen."""

import numpy as np

from acclimate.bench.baselines.base import min_max
from acclimate.formats.arrays import Floats, divergence

_ALPHA = 0.5
_CENTRES = 16


def score(first: Floats, second: Floats, distances: Floats) -> Floats:
    """From two views' probabilities, and each frame's distance to its nearest centre."""
    doubt = divergence(first, second) + divergence(second, first)
    return _ALPHA * min_max(doubt) + (1 - _ALPHA) * min_max(distances)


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
