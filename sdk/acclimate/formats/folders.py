"""Finds the images in a folder, in the order in which a person would number them."""

import logging
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from acclimate.errors import InputError
from acclimate.formats.arrays import Pixels
from acclimate.formats.preprocess import Recipe, prepare

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})


def list_images(folder: Path) -> list[Path]:
    """Every image at any depth, with frame2 before frame10. Hidden files are passed over."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder: check the path")
    found: list[Path] = []
    visited = set()
    for parent, children, names in os.walk(folder, followlinks=True):
        visited.add(Path(parent).resolve())
        children[:] = [
            child
            for child in children
            if not child.startswith(".") and Path(parent, child).resolve() not in visited
        ]
        paths = (Path(parent, name) for name in names if not name.startswith("."))
        found += (path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES)
    if not found:
        raise InputError(f"{folder} holds no JPEG, PNG, WebP, BMP or TIFF images")
    return sorted(found, key=lambda path: ([_natural(part) for part in path.parts], path))


class Sample(NamedTuple):
    frames: Pixels
    rows: list[int]
    """Where each frame's file stood in the list."""
    unreadable: int


def read_first(paths: Sequence[Path], order: Iterable[int], recipe: Recipe, count: int) -> Sample:
    """Up to `count` of the images, in this order. Unreadable ones are named and skipped."""
    frames, unreadable = {}, 0
    for row in order:
        try:
            frames[int(row)] = prepare(paths[row], recipe)
        except InputError as error:
            logging.getLogger("acclimate").warning("Skipped: %s", error)
            unreadable += 1
        if len(frames) == count:
            break
    if not frames:
        raise InputError("none of the images could be read")
    return Sample(np.stack(list(frames.values())), list(frames), unreadable)


def random_order(count: int) -> list[int]:
    return [int(row) for row in np.random.default_rng(0).permutation(count)]


def read_sample(paths: Sequence[Path], recipe: Recipe, count: int) -> Pixels:
    """Up to `count` of the images, evenly at random."""
    return read_first(paths, random_order(len(paths)), recipe, count).frames


def _natural(name: str) -> list[str | int]:
    pieces = re.split(r"([0-9]+)", name.casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]
