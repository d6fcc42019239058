"""Tiny grey copies of frames, by which device and trainer tell repeated content from new."""

from collections.abc import Iterable
from itertools import pairwise

import cv2
import numpy as np

from acclimate.formats.arrays import Floats, Pixels

_SIDE = 16
LENGTH = _SIDE * _SIDE
DUPLICATE = 0.6
"""Frames whose `differences` is below this show the same thing."""
SIMILAR = 1.0
"""Frames below this are too alike for one to test what the other taught."""


def thumbnail(frame: Pixels) -> Floats:
    """A flat 16x16 image without the frame's brightness and contrast."""
    grey = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY).astype(np.float32)
    small = np.asarray(cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA), np.float32)
    centred: Floats = (small - small.mean()) / (small.std() + 0.5)
    return centred.ravel()


def differences(one: Floats, others: Floats) -> Floats:
    """The change in the 8 cells that changed most, so a small object counts as new content."""
    cells = np.abs(others.reshape(-1, LENGTH) - one)
    return np.asarray(np.partition(cells, -8, axis=1)[:, -8:].mean(axis=1))


def is_duplicate(one: Floats, others: Floats) -> bool:
    others = others.reshape(-1, LENGTH)
    # The mean over all cells is a cheap lower bound, and rules out nearly every frame.
    close = others[np.abs(others - one).mean(axis=1) < DUPLICATE]
    return bool(len(close)) and bool(differences(one, close).min() < DUPLICATE)


def lingers(frames: Iterable[Pixels]) -> bool:
    """Whether over a quarter of the frames resemble the one before, as in video."""
    alike = [differences(*pair)[0] < SIMILAR for pair in pairwise(map(thumbnail, frames))]
    return 4 * sum(alike) > len(alike)


def one_scene(thumbnails: Floats) -> float:
    """1 if the frames share a background, 0 if they are unrelated photos.

    It compares the signs of their gradients, which a moving object changes only where it is.
    Fixed cameras agree by 0.4 to 0.6, centred portraits by 0.18 and other photos by under 0.03.
    """
    count, grids = len(thumbnails), thumbnails.reshape(-1, _SIDE, _SIDE)
    signs = np.sign(np.hstack([np.diff(grids, axis=axis).reshape(count, -1) for axis in (1, 2)]))
    pairs = (signs.sum(axis=0) ** 2).sum() - (signs**2).sum()
    agreement = pairs / (signs.shape[1] * max(count * (count - 1), 1))
    return float(np.clip((agreement - 0.15) / 0.2, 0, 1))
