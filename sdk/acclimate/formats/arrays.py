"""Array types, and the formulas on class scores that every part uses."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Pixels = NDArray[np.uint8]
"""RGB, shaped (height, width, 3) or (frames, height, width, 3)."""


def softmax(logits: Floats) -> Floats:
    """Probabilities over the last axis."""
    weights: Floats = np.exp(logits - logits.max(axis=-1, keepdims=True))
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights


def divergence(p: Floats, q: Floats) -> Floats:
    """KL(p || q) in nats, over the last axis."""
    return np.asarray((p * (np.log(p + 1e-12) - np.log(q + 1e-12))).sum(axis=-1))


def entropy(p: Floats) -> Floats:
    """Entropy over the last axis, as a share of its maximum."""
    return np.asarray(-(p * np.log(p + 1e-12)).sum(axis=-1) / np.log(p.shape[-1]))
