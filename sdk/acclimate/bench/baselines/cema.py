"""CEMA (Chen et al., ICLR 2024): ETA's filters on the edge, distillation with replay in the cloud.

The teacher is ours and stays frozen, where the paper's takes entropy steps of its own.
"""

from collections import deque

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from acclimate.bench.baselines import base
from acclimate.bench.baselines.eta import Filter
from acclimate.bench.baselines.moving_norm import use_moving_norms
from acclimate.cloud.student import Student
from acclimate.cloud.teachers import Teacher
from acclimate.formats.arrays import Array, Floats, Pixels

_FRESH, _STEP_FRAMES = 32, 128
_MIN_REPLAY, _MAX_REPLAY = 256, 10_000


class Cema(base.Method):
    """Its statistics move at `rate`, on the cloud's batches. With 1, every batch uses its own."""

    def __init__(
        self, student: Student, teacher: Teacher, rng: np.random.Generator, rate: float = 0.1
    ) -> None:
        super().__init__()
        self._rate = rate
        self._student, self._teacher, self._rng, self._filter = student, teacher, rng, Filter()
        self._norms = use_moving_norms(student, 1, renormalise=True)
        self._optimiser = torch.optim.SGD(base.affine_terms(student), lr=2.5e-3, momentum=0.9)
        self._fresh: list[tuple[Pixels, Floats]] = []
        self._replay: deque[tuple[Pixels, Floats]] = deque(maxlen=_MAX_REPLAY)

    def step(self, frames: Pixels, public: Array) -> Tensor:
        own_statistics = self._norms[0].rate == 1  # as it always is on the first batch
        with torch.no_grad():
            logits = self._student.train(own_statistics).forward(frames)
        for norm in self._norms:
            norm.rate = self._rate
        uploads = frames[self._filter(logits).cpu().numpy() & public]
        with self.in_the_cloud(uploads):
            if len(uploads):
                answers = self._teacher.logits(self._teacher.features(uploads))
                self._fresh += zip(uploads, answers, strict=True)
            if len(self._fresh) < _FRESH:
                self._train([])
            while len(self._fresh) >= _FRESH:
                self._train(self._fresh[:_FRESH])
                del self._fresh[:_FRESH]
        return logits

    def _train(self, fresh: list[tuple[Pixels, Floats]]) -> None:
        batch = list(fresh)
        if len(self._replay) >= _MIN_REPLAY:
            rows = self._rng.choice(len(self._replay), _STEP_FRAMES - len(fresh), replace=False)
            batch += [self._replay[row] for row in rows]
        self._replay += fresh
        if not batch:
            return
        frames, answers = map(np.stack, zip(*batch, strict=True))
        ours = self._student.train().forward(frames)
        theirs = torch.tensor(answers, device=ours.device)
        divergence = base.cross_entropy(ours, theirs.softmax(1)) - base.entropy(theirs)
        taught = 3 * divergence + functional.cross_entropy(ours, theirs.argmax(1), reduction="none")
        own = 3 * base.reliability(ours) * base.entropy(ours)
        base.descend(self._optimiser, (own + base.reliability(theirs) * taught).mean())
        self.costs.downloaded_bytes += sum(4 * 4 * norm.num_features for norm in self._norms)
