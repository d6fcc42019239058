"""ResiTTA (Zhou et al., 2024): RoTTA on confident frames, with statistics that spring back."""

import numpy as np
import torch
from torch import Tensor

from acclimate.bench.baselines.hosts.pools import CAPACITY
from acclimate.bench.baselines.hosts.rotta import RoTTA
from acclimate.bench.baselines.moving_norm import MovingNorm
from acclimate.cloud.memory import Memory, Settings
from acclimate.formats.arrays import Floats


class ResiTTA(RoTTA):
    learning_rate = 1e-6

    def _pool(self, classes: int) -> Memory:
        return Memory(Settings(CAPACITY, 1, np.inf, age_weight=0, distance_weight=0))

    def _rank(self, doubt: float) -> float | None:
        if doubt >= 0.4:
            return None
        return doubt if self._mcm else self._rng.random()  # its own pool evicts at random

    def _timeliness(self, ages: Tensor) -> Tensor:
        return torch.ones_like(ages)

    def _train(self, descriptor: Floats) -> None:
        super()._train(descriptor)
        for module in (*self._student.modules(), *self._teacher.modules()):
            if isinstance(module, MovingNorm):
                module.pull_towards_source(0.1)
