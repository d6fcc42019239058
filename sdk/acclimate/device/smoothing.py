"""Averages a camera's answers over time, which steadies them on video and delays each change."""

from acclimate.formats.arrays import Floats


class Smoother:
    def __init__(self) -> None:
        self._mean: Floats | None = None

    def __call__(self, probabilities: Floats, frames: int) -> Floats:
        """An exponential average, which lags as much as a plain one over `frames` would."""
        if frames > 1 and self._mean is not None:
            probabilities = self._mean + 2 / (frames + 1) * (probabilities - self._mean)
        self._mean = probabilities
        return probabilities
