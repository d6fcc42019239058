"""The source model, unchanged."""

import torch

from acclimate.bench.baselines.base import Method
from acclimate.cloud.student import Student
from acclimate.formats.arrays import Array, Pixels


class Frozen(Method):
    def __init__(self, student: Student) -> None:
        super().__init__()
        self._student = student

    def step(self, frames: Pixels, public: Array) -> torch.Tensor:
        return torch.from_numpy(self._student.logits(frames))
