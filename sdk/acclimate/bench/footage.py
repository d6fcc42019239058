"""The demo's simulated camera: a window that wanders over a few photos."""

from collections.abc import Iterator, Sequence
from importlib.resources import as_file, files
from itertools import cycle
from pathlib import Path

import numpy as np

from acclimate.formats.arrays import Pixels
from acclimate.formats.folders import list_images
from acclimate.formats.preprocess import Recipe, decode, prepare

# Public domain or CC0, and shipped inside the scikit-image package, which gives the credits.
_SAMPLES = (
    *("chelsea.png", "astronaut.png", "coffee.png", "rocket.jpg", "camera.png", "coins.png"),
    *("brick.png", "gravel.png", "retina.jpg"),
)
_MAX_PHOTOS = 512
_SHOT_FRAMES = 2


def photo_paths(folder: Path | None) -> list[Path]:
    """The images in a folder, or by default scikit-image's."""
    if folder is not None:
        paths = list_images(folder)
        return paths[:: -(-len(paths) // _MAX_PHOTOS)]
    with as_file(files("skimage") / "data") as samples:
        return [samples / name for name in _SAMPLES]


def footage(paths: Sequence[Path], recipe: Recipe, rng: np.random.Generator) -> Iterator[Pixels]:
    """Endless frames. Each short shot pans and zooms across one photo, and then cuts to another."""
    for index in cycle(rng.permutation(len(paths))):
        photo = decode(paths[index])[:, :: rng.choice((1, -1))]
        height, width = photo.shape[:2]
        start, end = rng.uniform((0.45, 0, 0), (1, 1, 1), (2, 3))
        for zoom, x, y in np.linspace(start, end, _SHOT_FRAMES):
            side = max(int(zoom * min(height, width)), 1)
            top, left = int(y * (height - side)), int(x * (width - side))
            yield prepare(photo[top : top + side, left : left + side], recipe, "rgb")
