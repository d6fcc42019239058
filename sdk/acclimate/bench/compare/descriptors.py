"""How well each descriptor tells a test set's domains apart."""

from collections.abc import Callable, Sequence

import numpy as np

from acclimate.bench.baselines.hosts.pools import pixel_descriptors
from acclimate.bench.compare.datasets import Domain
from acclimate.errors import InputError
from acclimate.formats.arrays import Floats, Pixels
from acclimate.formats.bundle import Bundle
from acclimate.formats.descriptor import describe

WINDOWS = (1, 16)


def measure(bundle: Bundle, domains: Sequence[Domain]) -> dict[str, list[float]]:
    """For each window, the share of the second halves that is nearest its own first half."""
    half = min(len(domain.labels) for domain in domains) // 2
    if len(domains) < 2 or half < max(WINDOWS):
        raise InputError(f"this needs two domains of at least {2 * max(WINDOWS)} frames")

    def table(describe_all: Callable[[Pixels], Floats]) -> Floats:
        return np.stack([describe_all(domain.frames()[: 2 * half]) for domain in domains])

    ours = table(lambda frames: np.stack([describe(frame).descriptor for frame in frames]))
    tables = {
        "Pixel mean and deviation": table(pixel_descriptors),
        "DCT energies": ours,
        "DCT energies, whitened": bundle.whiten(ours),
    }
    return {name: [_right(t, half, window) for window in WINDOWS] for name, t in tables.items()}


def _right(table: Floats, half: int, window: int) -> float:
    centres, rest = table[:, :half].mean(axis=1), table[:, half : half + half // window * window]
    points = rest.reshape(len(table), -1, 1, window, table.shape[-1]).mean(axis=3)
    nearest = np.linalg.norm(points - centres, axis=-1).argmin(axis=-1)
    return float(np.mean(nearest == np.arange(len(table))[:, None]))
