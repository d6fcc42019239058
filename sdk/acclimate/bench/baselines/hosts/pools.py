"""The trainer's memory class, as each host's own single pool and as the paper's MCM."""

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from acclimate.cloud.memory import Cluster, Memory, Sample, Settings
from acclimate.formats.arrays import Floats, Pixels

CAPACITY = 64


def pixel_descriptors(frames: Pixels) -> Floats:
    """The paper's descriptor: each channel's mean and deviation, for pixels from 0 to 1."""
    return np.array([np.ravel(cv2.meanStdDev(frame)) / 255 for frame in frames])


class SinglePool(Memory):
    """RoTTA's: each class has a quota, and a newcomer displaces only a worse sample."""

    def __init__(self, classes: int) -> None:
        super().__init__(Settings(CAPACITY, 1, np.inf, distance_weight=0))
        self._quota = CAPACITY / classes

    def _leaver(self, cluster: Cluster, newcomer: Sample) -> int | None:
        scores, own = self._scores(cluster, newcomer.key), cluster.labels == newcomer.label
        if own.sum() >= self._quota:
            worst = int(np.where(own, scores, -np.inf).argmax())
        elif (found := super()._leaver(cluster, newcomer)) is None:
            return None
        else:
            worst = found
        fresh = self._scores(Cluster.of(0, [newcomer]), newcomer.key)[0]
        return worst if scores[worst] > fresh else len(cluster)


@dataclass(frozen=True)
class Mcm:
    """The defaults are the paper's, for ImageNet-C."""

    capacity: int = CAPACITY
    max_clusters: int = 5
    threshold: float = 0.3
    retrieval: Literal["relevance", "uniform"] = "relevance"

    def memory(self) -> Memory:
        return Memory(Settings(self.capacity, self.max_clusters, self.threshold, distance_weight=1))


def uniform(memory: Memory, count: int, rng: np.random.Generator) -> list[int]:
    """Up to `count` keys, with the clusters taking turns."""
    keys = np.concatenate([cluster.keys for cluster in memory.clusters])
    turns = np.concatenate([rng.permutation(len(cluster)) for cluster in memory.clusters])
    return [int(key) for key in keys[np.argsort(turns, kind="stable")[:count]]]
