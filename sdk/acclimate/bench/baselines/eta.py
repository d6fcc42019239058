"""ETA (Niu et al., ICML 2022): entropy minimisation on confident, non-redundant frames."""

import math

import torch

from acclimate.cloud.student import Student
from acclimate.formats.arrays import Floats, Pixels
from acclimate.formats.network import STAGES

BATCH = 64
_MAX_SIMILARITY = 0.05


class Eta:
    def __init__(self, student: Student) -> None:
        self._student = student
        student.use_batch_statistics(STAGES)
        terms = [p.requires_grad_() for u in student.units.values() for p in u.norm.parameters()]
        self._optimiser = torch.optim.SGD(terms, lr=2.5e-4, momentum=0.9)
        self._usual: torch.Tensor | None = None

    def __call__(self, frames: Pixels) -> Floats:
        """The logits of a batch, from before it was learned from."""
        logits: torch.Tensor = self._student(frames)
        probabilities, margin = logits.softmax(1), 0.4 * math.log(logits.shape[1])
        entropy = -(probabilities * logits.log_softmax(1)).sum(1)
        kept = entropy < margin
        if self._usual is not None:
            kept &= torch.cosine_similarity(probabilities, self._usual[None]) < _MAX_SIMILARITY
        if kept.any():
            mean = probabilities[kept].mean(0).detach()
            self._usual = mean if self._usual is None else self._usual.lerp(mean, 0.1)
            (entropy * (margin - entropy.detach()).exp())[kept].mean().backward()
            self._optimiser.step()
            self._optimiser.zero_grad()
        return logits.detach().cpu().numpy()
