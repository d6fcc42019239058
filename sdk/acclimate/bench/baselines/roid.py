"""ROID (Marsden et al., WACV 2024): weighted self-training, weight ensembling, prior correction."""

import torch
from torch import Tensor

from acclimate.bench.baselines.base import (
    BATCH,
    RATE,
    augmented,
    cross_entropy,
    descend,
    entropy,
    min_max,
)
from acclimate.bench.baselines.tent import Tent
from acclimate.cloud.student import Student
from acclimate.formats.arrays import Array, Pixels


class Roid(Tent):
    def __init__(self, student: Student) -> None:
        super().__init__(student)
        self._optimiser = torch.optim.SGD(self._terms, lr=RATE, momentum=0.9, nesterov=True)
        self._usual = torch.full_like(student.head_bias, 1 / len(student.head_bias))

    def step(self, frames: Pixels, public: Array) -> Tensor:
        logits = self._student.forward(frames)
        probabilities = logits.detach().softmax(1)
        novelty = min_max(1 - torch.cosine_similarity(probabilities, self._usual[None]))
        weights = (3 * novelty * min_max(-entropy(logits.detach()))).exp()
        prior = probabilities.mean(0)
        self._usual = self._usual.lerp(prior, 0.1)
        if (kept := novelty >= novelty.mean()).sum() > 1:
            own, other = logits[kept], self._student.forward(augmented(frames[kept.cpu().numpy()]))
            p = own.softmax(1).clamp(max=0.99)
            ratio = -(p * (p / (1 - p) + 1e-5).log()).sum(1)
            both = cross_entropy(other, own.softmax(1)) + cross_entropy(own, other.softmax(1))
            descend(self._optimiser, ((ratio + both / 2) * weights[kept]).sum() / BATCH)
            self._pull_towards_source(0.01)
        smoothing = max(1 / len(frames), 1 / len(prior)) / prior.max()
        return logits * (prior + smoothing) / (1 + len(prior) * smoothing)
