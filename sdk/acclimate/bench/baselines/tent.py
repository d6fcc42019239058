"""Tent (Wang et al., ICLR 2021): entropy minimisation on BN's affine terms."""

import torch

from acclimate.bench.baselines.base import RATE, affine_terms, descend, entropy
from acclimate.bench.baselines.bn import BatchStatistics
from acclimate.cloud.student import Student
from acclimate.formats.arrays import Array, Pixels


class Tent(BatchStatistics):
    def __init__(self, student: Student) -> None:
        super().__init__(student)
        self._terms = affine_terms(student)
        self._source = [term.detach().clone() for term in self._terms]
        self._optimiser = torch.optim.SGD(self._terms, lr=RATE, momentum=0.9)

    def step(self, frames: Pixels, public: Array) -> torch.Tensor:
        logits = self._student.forward(frames)
        descend(self._optimiser, entropy(logits).mean())
        return logits

    @torch.no_grad()
    def _pull_towards_source(self, share: float) -> None:
        for term, source in zip(self._terms, self._source, strict=True):
            term.lerp_(source, share)
