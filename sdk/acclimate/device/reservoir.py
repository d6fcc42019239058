"""The frames that a refit rests on: no duplicates, and no class crowding out the rest."""

import numpy as np

from acclimate.device.statistics import Refit
from acclimate.formats import thumbnail
from acclimate.formats.arrays import Floats, Pixels

CAPACITY = 96


class Reservoir:
    def __init__(self, rng: np.random.Generator) -> None:
        self.accepted = 0
        """Distinct frames so far, including those that have since made room."""
        self.refit: Refit | None = None
        """The last one on these frames, if it was clear-cut."""
        self._rng = rng
        self._frames: list[Pixels] = []
        self._thumbnails = np.zeros((CAPACITY, thumbnail.LENGTH), np.float32)
        self._labels = np.zeros(CAPACITY, int)

    def offer(self, frame: Pixels, small: Floats, label: int) -> None:
        """`small` is the frame's thumbnail, and `label` the class that the model gave it."""
        slot = len(self._frames)
        if thumbnail.is_duplicate(small, self._thumbnails[:slot]):
            return
        if slot < CAPACITY:
            self._frames.append(frame)
        else:
            sizes = np.bincount(self._labels)[self._labels]
            slot = int(self._rng.choice(np.flatnonzero(sizes == sizes.max())))
            self._frames[slot] = frame
        self._thumbnails[slot], self._labels[slot] = small, label
        self.accepted += 1

    def since(self, accepted: int) -> list[Pixels]:
        """The frames that came after so many, up to the capacity."""
        return self._frames[accepted:]

    def sample(self) -> tuple[list[Pixels], Floats]:
        """All frames and their thumbnails, shuffled, so that any chunk stands for the whole."""
        order = self._rng.permutation(len(self._frames))
        return [self._frames[index] for index in order], self._thumbnails[order]
