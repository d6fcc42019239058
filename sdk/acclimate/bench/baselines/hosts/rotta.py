"""RoTTA (Yuan et al., CVPR 2023): a student trains on the memory, and its slow average answers."""

import copy
import math

import numpy as np
import torch
from torch import Tensor

from acclimate.bench.baselines import base
from acclimate.bench.baselines.hosts import pools
from acclimate.bench.baselines.moving_norm import use_moving_norms
from acclimate.cloud.memory import Memory, Sample
from acclimate.cloud.student import Student
from acclimate.formats.arrays import Array, Floats, Pixels


class RoTTA(base.Method):
    """With `mcm`, the multi-cluster memory takes the place of the host's own pool."""

    learning_rate = 1e-3

    def __init__(
        self, student: Student, rng: np.random.Generator, mcm: pools.Mcm | None = None
    ) -> None:
        super().__init__()
        self._rng, self._mcm = rng, mcm
        use_moving_norms(student, 0.05)
        self._student, self._teacher = student, copy.deepcopy(student)
        self._terms = base.affine_terms(student)
        self._averages = [term.requires_grad_(False) for term in base.affine_terms(self._teacher)]
        self._optimiser = torch.optim.Adam(self._terms, lr=self.learning_rate)
        self.memory = mcm.memory() if mcm else self._pool(len(student.head))
        self._frames: dict[int, Pixels] = {}
        self._seen, self._averaging = 0, 0.001

    def step(self, frames: Pixels, public: Array) -> Tensor:
        logits = torch.from_numpy(self._teacher.eval().logits(frames))
        descriptors = pools.pixel_descriptors(frames)
        doubts = base.entropy(logits) / math.log(logits.shape[1])
        for frame, point, row, doubt in zip(frames, descriptors, logits, doubts, strict=True):
            self._seen += 1
            if (rank := self._rank(float(doubt))) is not None:
                self._frames[self._seen] = frame.copy()
                sample = Sample(self._seen, point, int(row.argmax()), rank)
                for key in self.memory.add(sample).evicted:
                    del self._frames[key]
            if self._seen % base.BATCH == 0 and len(self._frames) > 1:
                self._train(descriptors.mean(axis=0))
        return logits

    def _pool(self, classes: int) -> Memory:
        return pools.SinglePool(classes)

    def _rank(self, doubt: float) -> float | None:
        """The uncertainty under which a frame is remembered, or `None` to pass it over."""
        return doubt

    def _loss(self, frames: Pixels, ours: Tensor, ages: Tensor) -> Tensor:
        with torch.no_grad():
            theirs = self._teacher.forward(frames)
        return (base.cross_entropy(ours, theirs.softmax(1)) * self._timeliness(ages)).mean()

    def _timeliness(self, ages: Tensor) -> Tensor:
        return (-ages / pools.CAPACITY).sigmoid()

    def _train(self, descriptor: Floats) -> None:
        if self._mcm and self._mcm.retrieval == "uniform":
            keys = pools.uniform(self.memory, base.BATCH, self._rng)
        else:
            keys = self.memory.retrieve(descriptor, base.BATCH, reach=np.inf)
        frames = np.stack([self._frames[key] for key in keys])
        self._teacher.train()
        ours = self._student.train().forward(base.augmented(frames))
        ages = self._seen - torch.tensor(keys, device=ours.device)
        base.descend(self._optimiser, self._loss(frames, ours, ages))
        for average, term in zip(self._averages, self._terms, strict=True):
            average.lerp_(term.detach(), self._averaging)
