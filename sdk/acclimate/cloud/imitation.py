"""Gives home images the look of a condition, so that the student can see a picture both ways.

No upload has a clean twin, but a condition's spectrum can be set beside home's. Frequencies that it
has lost are filtered out of a home image, and those that it has gained are taken from an upload.
That covers blur, haze and noise, with no model of any of them.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft, ndimage

from acclimate.cloud.crops import Crops
from acclimate.formats.arrays import Floats, Pixels
from acclimate.formats.descriptor import COLOURS

_MEASURED_FRAMES = 128
_FRAME_BAND, _RATIO_BAND = 7, 9  # how many frequencies are averaged, along each axis
_CONTENT_POWER = 1.5  # up to this many times home's power may be the frames' own content


class Pairs(NamedTuple):
    clean: Pixels
    imitated: Pixels


class Imitation:
    """Of the condition that the `frames` show."""

    def __init__(self, home: Pixels, frames: Pixels, rng: np.random.Generator) -> None:
        self._home, self._frames, self._rng = home, frames, rng
        (home_power, usual), (power, colours) = self._measure(home), self._measure(frames)
        ratio = np.exp(ndimage.uniform_filter(power - home_power, _RATIO_BAND, axes=(-2, -1)))
        self._kept = np.sqrt(ratio.clip(max=1))
        self._added = np.sqrt((1 - _CONTENT_POWER / ratio).clip(min=0))
        self._colour_gain = (colours.std(axis=0) / (usual.std(axis=0) + 1e-3)).clip(max=1)
        self._colour_shift = colours.mean(axis=0) - self._colour_gain * usual.mean(axis=0)

    def draw(self, count: int) -> Pairs:
        """Crops, as a training step takes them."""
        clean = self._crops(self._home, count)
        waves, colours = _waves(clean)
        waves = self._kept * waves + self._added * _waves(self._crops(self._frames, count))[0]
        waves[..., 0, 0] = self._colour_gain * colours + self._colour_shift
        pixels = np.moveaxis(fft.idctn(waves, axes=(-2, -1), norm="ortho"), 1, -1) @ COLOURS
        return Pairs(clean, pixels.round().clip(0, 255).astype(np.uint8))

    def _crops(self, frames: Pixels, count: int) -> Pixels:
        chosen = frames[np.resize(self._rng.permutation(len(frames)), count)]
        return Crops.draw(chosen, self._rng).cut(chosen)

    def _measure(self, frames: Pixels) -> tuple[Floats, Floats]:
        """The mean log power at each frequency, and each frame's colour."""
        waves, colours = _waves(self._crops(frames, _MEASURED_FRAMES))
        power = ndimage.uniform_filter(np.square(waves), _FRAME_BAND, axes=(-2, -1))
        return np.log(power.clip(min=1e-3)).mean(axis=0), colours


def _waves(frames: Pixels) -> tuple[Floats, Floats]:
    """The cosine transforms of luma and chroma, and apart from them their constant terms."""
    planes = np.moveaxis(frames.astype(np.float32) @ COLOURS.T, -1, 1)
    waves = fft.dctn(planes, axes=(-2, -1), norm="ortho")
    colours = waves[..., 0, 0].copy()
    waves[..., 0, 0] = 0
    return waves, colours
