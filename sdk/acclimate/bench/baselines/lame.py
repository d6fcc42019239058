"""LAME (Boudiaf et al., CVPR 2022): frames with like features vote on each other's class."""

import torch
from torch import Tensor

from acclimate.bench.baselines.frozen import Frozen
from acclimate.formats.arrays import Array, Pixels

_NEIGHBOUR = 5
_MAX_STEPS = 100


class Lame(Frozen):
    @torch.no_grad()
    def step(self, frames: Pixels, public: Array) -> Tensor:
        logits, features = self._student.with_features(frames)
        unit = torch.nn.functional.normalize(features)
        distances = torch.cdist(unit, unit)
        width = distances.sort().values[:, min(_NEIGHBOUR, len(frames) - 1)].mean().clamp(min=1e-6)
        affinity, answers = (-((distances / width) ** 2) / 2).exp(), logits.softmax(1)
        for _ in range(_MAX_STEPS):
            answers, before = (logits + affinity @ answers).softmax(1), answers
            if torch.allclose(answers, before, atol=1e-6):
                break
        return answers
