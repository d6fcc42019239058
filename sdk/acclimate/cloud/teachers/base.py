"""What a teacher is, and what all kinds share."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch

from acclimate.cloud.compute import mixed_precision, normalised
from acclimate.errors import TrainerError
from acclimate.formats.arrays import Floats, Pixels
from acclimate.formats.upload import flatness

_BATCH = 8
_MAX_GAIN = 16
_RECENTRING_STEPS = 3
_FULL_CLASS = 8  # frames. A class with fewer counts for less, since they may be mistakes


@dataclass(frozen=True)
class Head:
    """A teacher's last layer. `class_means` are the features at home, if they are known."""

    weight: Floats
    bias: Floats
    class_means: Floats | None = None

    def __call__(self, features: Floats, diversity: float = 0) -> Floats:
        """With a `diversity` above 0 these are one condition's frames, and its offset is removed.

        On few classes the mean feature holds the classes too, so only that share of it goes.
        Each class weighs alike in the mean, or the boundary would move into the commonest.
        """
        logits = features @ self.weight.T + self.bias
        if not diversity:
            return np.asarray(logits)
        home = np.zeros_like(self.weight) if self.class_means is None else self.class_means
        offset = features.mean(axis=0) - home.mean(axis=0)
        for _ in range(_RECENTRING_STEPS):
            labels = (logits - diversity * self.weight @ offset).argmax(axis=1)
            counts = np.bincount(labels)[labels]
            shares = np.minimum(counts, _FULL_CLASS) / counts
            offset = np.average(features - home[labels], axis=0, weights=shares)
        return np.asarray(logits - diversity * self.weight @ offset, np.float32)


@dataclass(frozen=True)
class Encoder:
    """From frames to features, with the network's own input size and normalisation."""

    network: Callable[[torch.Tensor], torch.Tensor]
    size: int
    mean: Sequence[float]
    deviation: Sequence[float]
    levels: bool = False
    """Stretch frames of low contrast, for a network that was trained on well-exposed photos."""

    @torch.no_grad()
    def __call__(self, frames: Pixels) -> Floats:
        parts = []
        for start in range(0, len(frames), _BATCH):
            batch = self.inputs(frames[start : start + _BATCH])
            with mixed_precision():
                parts.append(self.network(batch).float().cpu().numpy())
        return np.concatenate(parts)

    def inputs(self, frames: Pixels) -> torch.Tensor:
        if self.levels:
            frames = np.stack([_levelled(frame) for frame in frames])
        batch = normalised(frames, self.mean, self.deviation)
        if batch.shape[-1] == self.size:
            return batch
        return torch.nn.functional.interpolate(batch, self.size, mode="bicubic", antialias=True)


def _levelled(frame: Pixels) -> Pixels:
    """A flat frame, stretched and brought towards mid-grey."""
    if (gain := min(flatness(frame), _MAX_GAIN)) == 1:
        return frame
    colour = frame.mean(axis=(0, 1))
    centre = colour + (128 - colour.mean()) * (1 - 1 / gain)
    return np.asarray((gain * (frame - colour) + centre).clip(0, 255).round(), np.uint8)


class Teacher(Protocol):
    """Split at its last layer: features are computed once per frame, then stored."""

    @property
    def name(self) -> str:
        """Of the network that computes the features."""

    @property
    def features(self) -> Callable[[Pixels], Floats]: ...

    @property
    def logits(self) -> Head: ...


@contextmanager
def loading(name: str) -> Iterator[None]:
    try:
        yield
    except TrainerError:
        raise
    except Exception as error:  # the hub client raises many unrelated types
        raise TrainerError(
            f"cannot load the teacher {name}: {error}. Check the name, and the connection to "
            "huggingface.co"
        ) from error
