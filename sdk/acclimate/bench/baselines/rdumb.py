"""RDumb (Press et al., NeurIPS 2023): ETA, set back to the source model at fixed intervals."""

from torch import Tensor

from acclimate.bench.baselines.eta import Eta, Filter
from acclimate.cloud.student import Student
from acclimate.formats.arrays import Array, Pixels


class RDumb(Eta):
    def __init__(self, student: Student, interval: int = 1000) -> None:
        super().__init__(student)
        self._interval, self._batches = interval, 0

    def step(self, frames: Pixels, public: Array) -> Tensor:
        logits, self._batches = super().step(frames, public), self._batches + 1
        if self._batches % self._interval == 0:
            self._pull_towards_source(1)
            self._optimiser.state.clear()
            self._filter = Filter()
        return logits
