"""Labelled photos, and the shifted views of them that streams are made of."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

import numpy as np

from acclimate.bench.shifts import shifted
from acclimate.errors import InputError
from acclimate.formats.arrays import Pixels
from acclimate.formats.bundle import Header
from acclimate.formats.folders import list_images
from acclimate.formats.labels import folder_labels
from acclimate.formats.preprocess import Recipe, prepare

Item = TypeVar("Item")

TUNING_PHOTOS = 1116
"""Of the shuffled photos, these first ones are for choosing settings. Reports score others."""


@dataclass(frozen=True)
class View:
    """One photo under one shift. The same view always has the same pixels."""

    path: Path
    label: int
    shift: str = "clean"
    severity: float = 5
    draw: int = 0
    """Views that differ only in this differ only in their noise."""

    def pixels(self, recipe: Recipe) -> Pixels:
        return _pixels(self, recipe)

    def shifted(self, frame: Pixels) -> Pixels:
        """From the prepared photo. It is not thread-safe."""
        seed = zlib.crc32(f"{self.path.name} {self.shift} {self.draw}".encode())
        return shifted(frame, self.shift, self.severity, seed)


@lru_cache(maxsize=8192)
def _pixels(view: View, recipe: Recipe) -> Pixels:
    return view.shifted(prepare(view.path, recipe))


def labelled_photos(folder: Path, header: Header) -> list[View]:
    """The images in a folder's class folders, in a fixed shuffle. Classes match by id or name."""
    paths = sorted(list_images(folder))
    pairs = zip(paths, folder_labels(folder, paths, header), strict=True)
    if not (views := [View(path, label) for path, label in pairs if label is not None]):
        raise InputError(f"no folder in {folder} is named after a class of this bundle")
    return shuffled(views, seed=0)


def shuffled(items: Sequence[Item], seed: int) -> list[Item]:
    return [items[index] for index in np.random.default_rng(seed).permutation(len(items))]
