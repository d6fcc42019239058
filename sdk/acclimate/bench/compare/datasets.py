"""Test sets, as a sequence of domains. The layout of the tree says which kind it is."""

import hashlib
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import msgspec
import numpy as np

from acclimate.bench.photos import TUNING_PHOTOS, View, labelled_photos
from acclimate.device.sources import ahead
from acclimate.errors import InputError
from acclimate.formats.arrays import Array, Pixels
from acclimate.formats.bundle import Header
from acclimate.formats.container import write_atomically
from acclimate.formats.preprocess import Recipe, prepare

CORRUPTIONS = (
    *("gaussian_noise", "shot_noise", "impulse_noise", "defocus_blur", "glass_blur"),
    *("motion_blur", "zoom_blur", "snow", "frost", "fog", "brightness", "contrast"),
    *("elastic_transform", "pixelate", "jpeg_compression"),
)
_DOMAINNET = ("clipart", "infograph", "painting", "quickdraw", "real", "sketch")
_SEVERITIES = 5


@dataclass(frozen=True)
class Domain:
    name: str
    labels: Array
    """In a fixed shuffle. Where domains show the same photos, they come in the same order."""
    frames: Callable[[], Pixels]
    classes: Array | None = None
    """Those among which an answer is chosen, if not all."""


@dataclass(frozen=True)
class Selection:
    """Which part of a tree to read."""

    names: Sequence[str] = ()
    severity: int = 5
    frames: int = 1500
    tuning: bool = False
    """Take the photos that are for choosing settings, which a report never scores."""


def read(root: Path, header: Header, wanted: Selection, cache: Path) -> list[Domain]:
    if not root.is_dir():
        raise InputError(f"{root} is not a folder: check the path")
    views = partial(_domain, header.recipe, wanted, cache)
    if (root / "labels.npy").exists():
        names = _chosen([c for c in CORRUPTIONS if (root / f"{c}.npy").exists()], wanted)
        return [_cifar(root, name, header, wanted) for name in names]
    trees = (path for depth in ("", "*/") for path in root.glob(f"{depth}*/{wanted.severity}"))
    if folders := {p.parent.name: p for p in trees if p.parent.name in CORRUPTIONS}:
        names = _chosen([name for name in CORRUPTIONS if name in folders], wanted)
        return [views(name, labelled_photos(folders[name], header)) for name in names]
    if any((root / name).is_dir() for name in CORRUPTIONS):
        raise InputError(f"{root} looks like ImageNet-C, but has no severity {wanted.severity}")
    if len(styles := [name for name in _DOMAINNET if (root / name).is_dir()]) > 1:
        return [views(s, labelled_photos(root / s, header)) for s in _chosen(styles, wanted)]
    photos = labelled_photos(root, header)
    if re.fullmatch("imagenet[-_]?r", root.resolve().name.casefold()):
        classes = np.unique([view.label for view in photos])
        return [replace(views("renditions", photos), classes=classes)]
    return [
        views(name, [replace(view, shift=name, severity=wanted.severity) for view in photos])
        for name in _chosen(CORRUPTIONS, wanted)
    ]


def _chosen(present: Sequence[str], wanted: Selection) -> list[str]:
    if not present or set(wanted.names).difference(present):
        raise InputError(f"the domains here are: {', '.join(present) or 'none'}. Choose from those")
    return [name for name in present if name in (wanted.names or present)]


def _rows(count: int, wanted: Selection) -> slice:
    """The first 1,116 images, or three sevenths of a smaller set, are for tuning."""
    split = min(TUNING_PHOTOS, 3 * count // 7)
    start, end = (0, split) if wanted.tuning else (split, count)
    if end - start < 2:
        raise InputError(f"{count} images are too few to split between tuning and reporting")
    return slice(start, min(end, start + wanted.frames))


def _domain(recipe: Recipe, wanted: Selection, cache: Path, name: str, views: list[View]) -> Domain:
    views = views[_rows(len(views), wanted)]
    files = [(str(v.path.resolve()), v.path.stat().st_mtime_ns, v.shift, v.severity) for v in views]
    digest = hashlib.sha256(repr((files, msgspec.json.encode(recipe))).encode()).hexdigest()
    path = cache / f"{name}-{digest[:16]}.npy"

    def frames() -> Pixels:
        if not path.exists():
            decoded = ahead(lambda view: prepare(view.path, recipe), views)
            stack = np.stack([view.shifted(frame.result()) for view, frame in decoded])
            np.save(file := io.BytesIO(), stack)
            write_atomically(path, file.getvalue())
        return np.asarray(np.load(path, mmap_mode="r"))

    return Domain(name, np.array([view.label for view in views]), frames)


def _cifar(root: Path, name: str, header: Header, wanted: Selection) -> Domain:
    """One array for each corruption, with the five severities end to end."""
    try:
        labels, images = (np.load(root / f"{n}.npy", mmap_mode="r") for n in ("labels", name))
    except (ValueError, EOFError) as error:
        raise InputError(f"cannot read {name}.npy and labels.npy in {root}: {error}") from error
    if len(images) != len(labels) or len(labels) % _SEVERITIES:
        raise InputError(f"{name}.npy and labels.npy do not hold the same five severities")
    if labels.max() + 1 != len(header.classes):
        raise InputError(
            f"{root} has {labels.max() + 1} classes and the bundle {len(header.classes)}: export "
            "a model that was trained on this set"
        )
    count = len(labels) // _SEVERITIES
    rows = np.random.default_rng(0).permutation(count)[_rows(count, wanted)]
    rows += (wanted.severity - 1) * count
    return Domain(
        name,
        labels[rows].astype(int),
        lambda: np.stack([prepare(image, header.recipe, "rgb") for image in images[rows]]),
    )
