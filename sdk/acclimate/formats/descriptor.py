"""How a frame looks, apart from what it shows.

A descriptor is the log energy of 7x7 DCT frequencies over a sparse grid of patches, and the
log of the mean colour. It depends on neither the model nor its profile. Descriptors travel and
are stored raw; each side whitens them, so a bundle exported again keeps its conditions.
"""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import cv2
import msgspec
import numpy as np

from acclimate.formats.arrays import Floats, Pixels

SIZE = 68
RADIUS = 4.3
"""Whitened descriptors closer than this belong to one condition. One class of clean photos
lies 2.5 to 4.3 from home, and the mildest of the severe corruptions about 5."""
SCENE_RADIUS = 16.0
"""One clean scene lies about 8 from home. Within this, its own look may be all of the shift."""

Descriptor = Annotated[
    tuple[Annotated[float, msgspec.Meta(ge=-20, le=20)], ...],
    msgspec.Meta(min_length=SIZE, max_length=SIZE),
]

_PATCH = 7
_ENERGY_FLOOR = 0.5  # in grey levels: differences that only a codec makes should not count


def _patterns() -> Floats:
    """(49, 49): a column for each frequency."""
    index = np.arange(_PATCH)
    waves = np.cos(np.pi * np.outer(index + 0.5, index) / _PATCH)
    waves /= np.linalg.norm(waves, axis=0)
    return np.kron(waves, waves).astype(np.float32)


_LUMA_PATTERNS = _patterns()
_CHROMA_PATTERNS = _LUMA_PATTERNS[:, [0, 1, 7, 3, 21, 6, 42, 48]].copy()
COLOURS = (np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])).astype("f4")
"""From RGB to luma and two colour differences."""


def radius(point: Floats) -> float:
    """Of the condition at a whitened point. Two are alike only if closer together than to home."""
    return min(RADIUS, float(np.linalg.norm(point)))


class Look(NamedTuple):
    descriptor: Floats
    brightness: Floats
    """The mean grey level of separate patches, as a grid."""
    grain: float
    """How much pixel noise alone would make `brightness` deviate, in grey levels."""


def describe(frame: Pixels) -> Look:
    """Measure a square RGB frame."""
    frame = np.ascontiguousarray(frame)
    size, row = len(frame), frame.strides[0]
    stride = max((size - _PATCH) // 16 - 1, 0) | 1  # odd, so as not to lock on to JPEG's blocks
    count = (size - _PATCH) // stride + 1
    lines = np.ndarray(
        (count, count, _PATCH), f"V{3 * _PATCH}", frame, 0, (stride * row, stride * 3, row)
    )
    pixels = lines.copy().view(np.uint8).reshape(-1, _PATCH**2, 3).astype(np.float32)
    luma, *chroma = cv2.split(cv2.transform(pixels, COLOURS))
    # One small product per row of the grid: a single large one would wake the BLAS threads,
    # which then compete with the runtime's.
    tones = (luma.reshape(count, count, -1) @ _LUMA_PATTERNS).reshape(len(pixels), -1)
    responses = np.concatenate([tones, *(plane @ _CHROMA_PATTERNS for plane in chroma)], axis=1)
    brightness = tones[:, 0].reshape(count, count) / np.float32(_PATCH * 3**0.5)
    average = np.full(len(pixels), 1 / len(pixels), np.float32)
    responses -= average @ responses
    energy = np.sqrt(average @ (responses * responses))
    colour = average @ pixels[:, _PATCH**2 // 2]  # the centre pixel of each patch
    descriptor = np.log(np.concatenate([energy + _ENERGY_FLOOR, colour + 16]))
    apart = -(-_PATCH // stride)  # on a small frame the patches overlap
    brightness = brightness[::apart, ::apart]
    return Look(descriptor, brightness, float(energy[1] + energy[7]) / (2 * _PATCH * 3**0.5))


@dataclass(frozen=True, eq=False)
class Whitening:
    """Maps descriptors to a space where home photos scatter around 0, by about 1 per axis."""

    home: Floats
    matrix: Floats

    @classmethod
    def fit(cls, descriptors: Floats) -> "Whitening":
        variances, axes = np.linalg.eigh(np.cov(descriptors.T))
        # Few or similar photos understate the small variances, so those get a floor.
        floor = max(0.3 * float(np.median(variances)), 1e-3) * (1 + 64 / len(descriptors))
        matrix = axes / np.sqrt(variances.clip(min=0) + floor)
        return cls(descriptors.mean(axis=0).astype(np.float32), matrix.astype(np.float32))

    def __call__(self, descriptors: Floats | tuple[float, ...]) -> Floats:
        return (np.asarray(descriptors, np.float32) - self.home) @ self.matrix
