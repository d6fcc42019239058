"""Tiny grey copies of frames, by which device and trainer tell repeated content from new."""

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


def overlap(thumbnails: Floats) -> float:
    """The mean correlation of the frames' edges: 0 for unrelated photos, 1 for one scene."""
    count = len(thumbnails)
    edges = np.diff(np.diff(thumbnails.reshape(count, _SIDE, _SIDE), axis=1), axis=2)
    unit = edges.reshape(count, -1)
    unit = unit / (np.linalg.norm(unit, axis=1, keepdims=True) + 1e-6)
    return float(((unit.sum(axis=0) ** 2).sum() - count) / max(count * (count - 1), 1))
