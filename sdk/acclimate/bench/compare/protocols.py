"""The orders in which the papers play a test set."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from acclimate.bench.compare.datasets import Domain
from acclimate.formats.arrays import Array, Pixels

_PTTA_ORDER = (
    *("motion_blur", "snow", "fog", "shot_noise", "defocus_blur", "contrast", "zoom_blur"),
    *("brightness", "frost", "elastic_transform", "glass_blur", "gaussian_noise", "pixelate"),
    *("jpeg_compression", "impulse_noise"),
)
_CONCENTRATION, _MAX_SLOTS = 0.1, 100
_MEAN_SHOT_FRAMES, _SHAKE_PIXELS = 6, 3


class Segment(NamedTuple):
    domain: Domain
    visit: int
    rows: Array
    shakes: Array | None = None
    """For each frame, how many pixels the camera has moved down and across."""

    def moved(self, frames: Pixels, part: Array) -> Pixels:
        """The stream's frames at the places `part`, given the domain's."""
        batch = frames[self.rows[part]]
        if self.shakes is None:
            return batch
        pairs = zip(batch, self.shakes[part], strict=True)
        # Mirrored at the edge: wrapping round would draw a sharp seam across a blurred frame.
        return np.stack([ndimage.shift(f, (*by, 0), order=0, mode="mirror") for f, by in pairs])

    @property
    def private(self) -> Array:
        """The same fifth of the photos in every domain. They are never uploaded."""
        return np.asarray(self.rows % 5 == 0)


def continual(domains: Sequence[Domain], rng: np.random.Generator) -> list[Segment]:
    return [Segment(domain, 1, rng.permutation(len(domain.labels))) for domain in domains]


def video(domains: Sequence[Domain], rng: np.random.Generator) -> list[Segment]:
    """The continual order, with each photo held for a few frames by a camera that shakes."""
    segments = []
    for domain, visit, photos, _ in continual(domains, rng):
        rows = photos.repeat(rng.geometric(1 / _MEAN_SHOT_FRAMES, len(photos)))
        shakes = rng.integers(-_SHAKE_PIXELS, _SHAKE_PIXELS + 1, (len(rows), 2))
        segments.append(Segment(domain, visit, rows, shakes))
    return segments


def practical(
    domains: Sequence[Domain], classes: int, rng: np.random.Generator, visits: int = 1
) -> list[Segment]:
    """PTTA, in which classes come in runs. With several `visits`, the recurring protocol."""
    places = {name: place for place, name in enumerate(_PTTA_ORDER)}
    ordered = sorted(domains, key=lambda domain: places.get(domain.name, 0))
    return [
        Segment(domain, visit + 1, _correlated(domain.labels, min(classes, _MAX_SLOTS), rng))
        for visit in range(visits)
        for domain in ordered
    ]


def _correlated(labels: Array, slots: int, rng: np.random.Generator) -> Array:
    """Each class is cut among the slots by a Dirichlet draw, and stays together within each."""
    chunks: list[list[Array]] = [[] for _ in range(slots)]
    for label in np.unique(labels):
        rows = rng.permutation(np.flatnonzero(labels == label))
        cuts = (len(rows) * rng.dirichlet([_CONCENTRATION] * slots).cumsum()).astype(int)
        for slot, chunk in zip(chunks, np.split(rows, cuts[:-1]), strict=True):
            slot.append(chunk)
    return np.concatenate([slot[i] for slot in chunks for i in rng.permutation(len(slot))])
