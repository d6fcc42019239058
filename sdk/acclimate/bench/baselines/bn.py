"""Batch-statistics BN (Schneider et al., NeurIPS 2020): each batch normalises itself."""

import torch

from acclimate.bench.baselines.base import Method
from acclimate.cloud.student import Student
from acclimate.formats.arrays import Array, Pixels
from acclimate.formats.network import STAGES


class BatchStatistics(Method):
    def __init__(self, student: Student) -> None:
        super().__init__()
        self._student = student
        student.use_batch_statistics(STAGES)

    @torch.no_grad()
    def step(self, frames: Pixels, public: Array) -> torch.Tensor:
        return self._student.forward(frames)
