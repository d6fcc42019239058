"""What the multi-cluster memory costs per frame, with the paper's descriptor and full clusters."""

from itertools import count

import numpy as np

from acclimate.bench.baselines.hosts.pools import pixel_descriptors
from acclimate.bench.speed import race
from acclimate.cloud.memory import Memory, Sample, Settings
from acclimate.formats.arrays import Pixels

_CAPACITY, _TURNS = 64, 9


def measure(frames: Pixels) -> dict[str, float]:
    """Milliseconds to insert a described frame, with its share of a retrieval every 64."""
    rng, points = np.random.default_rng(0), pixel_descriptors(frames)

    def contender(clusters: int) -> race.Contender:
        memory, keys = Memory(Settings(_CAPACITY, clusters, threshold=5)), count()

        def play(_: Pixels) -> None:
            for point in points:
                key = next(keys)
                apart = point + 10 * (key % clusters)
                memory.add(Sample(key, apart, int(rng.integers(1000)), rng.random()))
                if key % _CAPACITY == 0:
                    memory.retrieve(apart, _CAPACITY, reach=np.inf)

        return play

    contenders = {f"{n} x {_CAPACITY} samples": contender(n) for n in (1, 5)}
    times = race.race(contenders, [frames] * _TURNS)
    return {name: float(np.median(ms)) for name, ms in times.items()}
