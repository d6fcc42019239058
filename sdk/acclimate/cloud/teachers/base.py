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

_BATCH = 8


class Teacher(Protocol):
    """Split at its last layer: features are computed once per frame, then stored."""

    @property
    def name(self) -> str:
        """Of the network that computes the features."""

    def features(self, frames: Pixels) -> Floats: ...

    def logits(self, features: Floats, diversity: float = 0) -> Floats:
        """With a `diversity` above 0, these are all the frames of one condition.

        The teacher may then take the condition out of its features, as far as the frames'
        diversity allows: on few classes, their mean holds the classes too.
        """


@dataclass(frozen=True)
class Encoder:
    """From frames to features, with the network's own input size and normalisation."""

    network: Callable[[torch.Tensor], torch.Tensor]
    size: int
    mean: Sequence[float]
    deviation: Sequence[float]

    @torch.no_grad()
    def __call__(self, frames: Pixels) -> Floats:
        parts = []
        for start in range(0, len(frames), _BATCH):
            batch = normalised(frames[start : start + _BATCH], self.mean, self.deviation)
            if batch.shape[-1] != self.size:
                batch = torch.nn.functional.interpolate(
                    batch, self.size, mode="bicubic", antialias=True
                )
            with mixed_precision():
                parts.append(self.network(batch).float().cpu().numpy())
        return np.concatenate(parts)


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
