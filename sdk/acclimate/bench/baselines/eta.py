"""ETA (Niu et al., ICML 2022): entropy minimisation on confident, non-redundant frames."""

import torch
from torch import Tensor

from acclimate.bench.baselines.base import descend, entropy, margin, reliability
from acclimate.bench.baselines.tent import Tent
from acclimate.cloud.student import Student
from acclimate.formats.arrays import Array, Pixels

_MAX_SIMILARITY = 0.05


class Filter:
    """Keeps answers that are confident, and unlike those that it has kept lately."""

    def __init__(self) -> None:
        self._usual: Tensor | None = None

    def __call__(self, logits: Tensor) -> Tensor:
        probabilities, kept = logits.detach().softmax(1), entropy(logits) < margin(logits)
        if self._usual is not None:
            kept &= torch.cosine_similarity(probabilities, self._usual[None]) < _MAX_SIMILARITY
        if kept.any():
            mean = probabilities[kept].mean(0)
            self._usual = mean if self._usual is None else self._usual.lerp(mean, 0.1)
        return kept


class Eta(Tent):
    def __init__(self, student: Student) -> None:
        super().__init__(student)
        self._filter = Filter()

    def step(self, frames: Pixels, public: Array) -> Tensor:
        logits = self._student.forward(frames)
        if (kept := self._filter(logits)).any():
            descend(self._optimiser, (entropy(logits) * reliability(logits))[kept].mean())
        return logits
