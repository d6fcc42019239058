"""How a frame looks, apart from what it shows.

A descriptor is the log energy of 7x7 DCT frequencies over a sparse grid of patches, and the
log of the mean colour. It depends on neither the model nor its profile. Descriptors travel and
are stored raw; each side whitens them, so a bundle exported again keeps its conditions.
"""

from dataclasses import dataclass
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from numpy.lib.stride_tricks import as_strided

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


def _filters() -> Floats:
    """(147, 65): all 49 frequencies of luma, and 8 of each colour difference."""
    index = np.arange(_PATCH)
    waves = np.cos(np.pi * np.outer(index + 0.5, index) / _PATCH)
    waves /= np.linalg.norm(waves, axis=0)
    patterns = np.kron(waves, waves)
    colours = np.array([[1, 1, 1], [1, 0, -1], [1, -2, 1]]) / np.sqrt([[3], [2], [6]])
    chroma = patterns[:, [0, 1, 7, 3, 21, 6, 42, 48]]
    parts = zip((patterns, chroma, chroma), colours, strict=True)
    return np.hstack([np.kron(part, colour[:, None]) for part, colour in parts]).astype("float32")


_FILTERS = _filters()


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
    grid = as_strided(frame, (count, count, _PATCH, 3 * _PATCH), (stride * row, stride * 3, row, 1))
    patches = grid.reshape(count, count, -1).astype(np.float32)
    # One small product per row of the grid: a single large one would wake the BLAS threads,
    # which then compete with the runtime's.
    responses = (patches @ _FILTERS).reshape(count * count, -1)
    brightness = responses[:, 0].reshape(count, count) / np.float32(_PATCH * 3**0.5)
    responses -= responses.mean(axis=0)
    energy = np.sqrt(np.einsum("ij,ij->j", responses, responses) / len(responses))
    colour = patches[:, :, 72:75].mean(axis=(0, 1))  # the centre pixel of each patch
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
