"""Keeps one device from spoiling a condition that others share, or from crowding out theirs.

Devices are judged against one another only. Alone, a camera that sees one class is simply a camera.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from acclimate.cloud.distillation import breadth
from acclimate.formats.arrays import Array, Floats

_MIN_JUDGED = 8
_MIN_WITNESS = 24
_STRAY_FACTOR = 2.5


def spoilers(devices: Array, labels: Array, misses: Floats, classes: int) -> set[str]:
    """The devices whose frames a condition is better off without. The arrays are by frame.

    `labels` are the teacher's. `misses` say how far each frame looks from the condition that its
    device claimed for it.
    """
    names, counts = np.unique(devices, return_counts=True)
    rows = {str(name): devices == name for name in names[counts >= _MIN_JUDGED]}
    witnesses = {name for name, row in rows.items() if row.sum() >= _MIN_WITNESS}
    if len(rows) < 2 or not witnesses:
        return set()
    miss = {name: float(np.median(misses[row])) for name, row in rows.items()}
    usual = min(miss[name] for name in witnesses)
    strays = {name for name in rows if miss[name] > _STRAY_FACTOR * usual + 10}
    variety = {name: _variety(labels[row], classes) for name, row in rows.items()}
    best = max(variety[name] for name in witnesses - strays)
    return strays | {name for name in rows if best >= 0.5 and variety[name] < best / 2}


def surplus(owners: Mapping[int, Sequence[str]], most: int) -> int | None:
    """The cluster to give up for a new one, if a device has over `most` to itself: its smallest.

    `owners` has the device of each frame, by cluster.
    """
    private = defaultdict(list)
    for number, devices in owners.items():
        if len(set(devices)) == 1:
            private[devices[0]].append(number)
    numbers = max(private.values(), key=len, default=[])
    if most < len(numbers) < len(owners):
        return min(numbers, key=lambda number: len(owners[number]))
    return None


def _variety(labels: Array, classes: int) -> float:
    """From how seldom two frames share a class, which does not depend on how many there are."""
    counts, pairs = np.bincount(labels), len(labels) * (len(labels) - 1)
    return breadth(pairs / max(int((counts * (counts - 1)).sum()), 1), classes)
