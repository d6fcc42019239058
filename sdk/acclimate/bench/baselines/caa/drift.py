"""CAA's drift detector: the loss must have changed, and the features must have left their centres.

All of its thresholds are ours.
"""

from collections import deque

import numpy as np

from acclimate.formats.arrays import Floats

_WINDOW, _WARM_UP = 16, 4  # batches
_MAX_Z, _MAX_RELATIVE = 3.0, 0.2
_CUSUM_SLACK, _MAX_CUSUM = 0.5, 5.0
_KAPPA, _MIN_OUTLIERS = 1.0, 0.3


class DriftDetector:
    def __init__(self) -> None:
        self._losses: deque[float] = deque(maxlen=_WINDOW)
        self._distances: deque[Floats] = deque(maxlen=_WINDOW)
        self._sums = np.zeros(2)

    def drifted(self, loss: float, distances: Floats) -> bool:
        """Take a batch's mean entropy, and its frames' distances to their nearest centres."""
        verdict = False
        if len(self._losses) >= _WARM_UP:
            usual, known = np.mean(self._losses), np.concatenate(self._distances)
            z = (loss - usual) / (np.std(self._losses) + 1e-6)
            self._sums = (self._sums + np.array([z, -z]) - _CUSUM_SLACK).clip(min=0)
            changed = (
                abs(z) > _MAX_Z
                or abs(loss - usual) > _MAX_RELATIVE * usual
                or self._sums.max() > _MAX_CUSUM
            )
            outliers = np.mean(distances > known.mean() + _KAPPA * known.std())
            verdict = bool(changed and outliers >= _MIN_OUTLIERS)
        self._losses.append(loss)
        self._distances.append(distances)
        return verdict
