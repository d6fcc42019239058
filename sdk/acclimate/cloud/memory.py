"""Multi-cluster memory (MCM): a bounded store of samples, with one cluster per condition.

Assignment, replacement, consolidation and retrieval follow the MCM paper. Samples are
opaque keys here; the caller keeps the frames.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from acclimate.formats.arrays import Array, Floats
from acclimate.formats.descriptor import RADIUS


@dataclass(frozen=True)
class Settings:
    capacity: int = 384
    max_clusters: int = 32
    """At least 2, unless the threshold is infinite."""
    threshold: float = RADIUS
    """The paper's tau: a sample further than this from every centroid opens a cluster."""
    age_weight: float = 1.0
    uncertainty_weight: float = 1.0
    distance_weight: float = 1 / RADIUS


@dataclass(frozen=True)
class Sample:
    key: int
    """Unique, and rising with time."""
    descriptor: Floats
    label: int
    uncertainty: float
    """The entropy of its prediction, from 0 to 1."""


@dataclass(eq=False)
class Cluster:
    """Its samples as parallel arrays."""

    number: int
    keys: Array
    descriptors: Floats
    labels: Array
    uncertainties: Floats
    centroid: Floats = field(init=False)

    def __post_init__(self) -> None:
        self.centroid = self.descriptors.mean(axis=0)

    def __len__(self) -> int:
        return len(self.keys)

    @classmethod
    def of(cls, number: int, samples: Sequence[Sample]) -> "Cluster":
        columns = zip(
            *((s.key, s.descriptor, s.label, s.uncertainty) for s in samples), strict=True
        )
        return cls(number, *map(np.array, columns))

    def joined(self, other: "Cluster", number: int) -> "Cluster":
        pairs = zip(self._columns(), other._columns(), strict=True)
        return Cluster(number, *map(np.concatenate, pairs))

    def subset(self, rows: Array) -> "Cluster":
        return Cluster(self.number, *(column[rows] for column in self._columns()))

    def _columns(self) -> tuple[Array, ...]:
        return self.keys, self.descriptors, self.labels, self.uncertainties


@dataclass(frozen=True)
class Insertion:
    cluster: Cluster
    evicted: list[int]
    merged: Cluster | None = None
    """Made from the `retired` clusters, to leave room for a new one."""
    retired: tuple[int, ...] = ()


class Memory:
    def __init__(
        self, settings: Settings, clusters: Sequence[Cluster] = (), next_number: int = 1
    ) -> None:
        self._settings = settings
        self.clusters = list(clusters)
        """In order of creation."""
        self._next_number = next_number

    def nearest(self, descriptor: Floats, reach: float = np.inf) -> Cluster | None:
        """The cluster that a sample with this descriptor would join. `reach` can tighten tau."""
        ranked = self._ranked(descriptor, min(self._settings.threshold, reach))
        return ranked[0] if ranked else None

    def add(self, sample: Sample, reach: float = np.inf, number: int | None = None) -> Insertion:
        """If it opens a cluster, that gets `number`, or else one that was never used."""
        home = self.nearest(sample.descriptor, reach)
        if home is None:
            return self._open(sample, number)
        grown = home.joined(Cluster.of(home.number, [sample]), home.number)
        leaving = np.arange(len(grown)) == self._leaver(home, sample)
        self.clusters[self.clusters.index(home)] = kept = grown.subset(~leaving)
        return Insertion(kept, grown.keys[leaving].tolist())

    def remove(self, keys: Collection[int]) -> None:
        """A cluster that is left empty goes too."""
        rows = ((cluster, ~np.isin(cluster.keys, list(keys))) for cluster in self.clusters)
        self.clusters = [cluster.subset(kept) for cluster, kept in rows if kept.any()]

    def retrieve(self, descriptor: Floats, count: int, reach: float) -> list[int]:
        """Relevance-guided retrieval: `count` keys from the nearest clusters within `reach`.

        Where a cluster has more than is needed, its classes take turns.
        """
        keys = [
            cluster.keys[_balanced_order(cluster)] for cluster in self._ranked(descriptor, reach)
        ]
        return [int(key) for key in np.concatenate(keys)[:count]] if keys else []

    def _ranked(self, descriptor: Floats, reach: float) -> list[Cluster]:
        if not self.clusters:
            return []
        centroids = np.array([cluster.centroid for cluster in self.clusters])
        distances = np.linalg.norm(centroids - descriptor, axis=1)
        return [self.clusters[i] for i in np.argsort(distances) if distances[i] <= reach]

    def _leaver(self, cluster: Cluster, newcomer: Sample) -> int | None:
        """The row that makes room, if any must: the worst of the largest classes."""
        if len(cluster) < self._settings.capacity:
            return None
        sizes = np.bincount(np.append(cluster.labels, newcomer.label))[cluster.labels]
        scores = self._scores(cluster, newcomer.key)
        return int(np.where(sizes == sizes.max(), scores, -np.inf).argmax())

    def _scores(self, cluster: Cluster, now: int) -> Floats:
        """The paper's replacement score, equation 5. The highest is the least worth keeping."""
        settings = self._settings
        ages = ((now - cluster.keys) / settings.capacity).clip(min=0)
        return np.asarray(
            settings.age_weight / (1 + np.exp(-ages))
            + settings.uncertainty_weight * cluster.uncertainties
            + settings.distance_weight
            * np.linalg.norm(cluster.descriptors - cluster.centroid, axis=1)
        )

    def _open(self, sample: Sample, number: int | None) -> Insertion:
        if len(self.clusters) < self._settings.max_clusters:
            self.clusters.append(Cluster.of(number or self._new_number(), [sample]))
            return Insertion(self.clusters[-1], [])
        # Adjacent consolidation: merge the closest pair that was created one after the other.
        gaps = [np.linalg.norm(a.centroid - b.centroid) for a, b in pairwise(self.clusters)]
        place = int(np.argmin(gaps))
        first, second = self.clusters[place : place + 2]
        pool = first.joined(second, self._new_number())
        kept, dropped = np.split(_balanced_order(pool), [self._settings.capacity])
        self.clusters[place : place + 2] = [merged := pool.subset(kept)]
        self.clusters.append(Cluster.of(number or self._new_number(), [sample]))
        evicted = [int(key) for key in pool.keys[dropped]]
        return Insertion(self.clusters[-1], evicted, merged, (first.number, second.number))

    def _new_number(self) -> int:
        self._next_number += 1
        return self._next_number - 1


def _balanced_order(cluster: Cluster) -> Array:
    """Rows such that each class's most certain sample comes before any class's second."""
    by_class = np.lexsort((cluster.uncertainties, cluster.labels))
    labels = cluster.labels[by_class]
    ranks = np.arange(len(labels)) - np.searchsorted(labels, labels)
    return by_class[np.lexsort((cluster.uncertainties[by_class], ranks))]
