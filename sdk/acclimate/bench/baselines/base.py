"""What the methods share: their shape, their costs, and a few formulas."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import msgspec
import numpy as np
import torch
from torch import Tensor, nn
from torchvision.transforms import v2

from acclimate.formats.arrays import Array, Floats, Pixels
from acclimate.formats.upload import Header, Upload

BATCH = 64
RATE = 2.5e-4

_Values = TypeVar("_Values", Tensor, Floats)
_STRONG = v2.Compose(
    [
        v2.ColorJitter(brightness=0.4, contrast=0.3, saturation=0.5, hue=0.06),
        v2.RandomAffine(degrees=15, translate=(1 / 16, 1 / 16), scale=(0.9, 1.1)),
        v2.GaussianBlur(5, sigma=(0.001, 0.5)),
        v2.RandomHorizontalFlip(),
    ]
)


class Costs(msgspec.Struct):
    uploads: int = 0
    uploaded_bytes: int = 0
    downloaded_bytes: int = 0
    trainer_s: float = 0


class Method:
    """Answers a batch, and only then learns from it. It never sees a label."""

    def __init__(self) -> None:
        self.costs = Costs()

    def __call__(self, frames: Pixels, private: Array | None = None) -> Floats:
        """Scores by class. Frames that are `private` may not leave the device."""
        public = np.ones(len(frames), bool) if private is None else ~private
        return self.step(frames, public).detach().float().cpu().numpy()

    def step(self, frames: Pixels, public: Array) -> Tensor:
        raise NotImplementedError

    def close(self) -> None:
        pass

    @contextmanager
    def in_the_cloud(self, uploaded: Pixels) -> Iterator[None]:
        """Uploads are charged at our codec's size, though these methods get them without loss."""
        self.costs.uploads += len(uploaded)
        header = Header("", (), ())
        self.costs.uploaded_bytes += sum(len(Upload.of(header, frame).jpeg) for frame in uploaded)
        start = time.perf_counter()
        yield
        self.costs.trainer_s += time.perf_counter() - start


def affine_terms(network: nn.Module) -> list[Tensor]:
    """The scales and shifts of its normalisation layers, made trainable."""
    norms = (m for m in network.modules() if isinstance(m, nn.BatchNorm2d | nn.LayerNorm))
    return [term.requires_grad_() for norm in norms for term in norm.parameters()]


def descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    loss.backward()
    optimiser.step()
    optimiser.zero_grad()


def entropy(logits: Tensor) -> Tensor:
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1)


def cross_entropy(logits: Tensor, target: Tensor) -> Tensor:
    """For each frame. `target` need not sum to 1."""
    return -(target * logits.log_softmax(1)).sum(1)


def margin(logits: Tensor) -> float:
    """E0: an answer with less entropy than this counts as reliable."""
    return 0.4 * math.log(logits.shape[1])


def reliability(logits: Tensor) -> Tensor:
    return (margin(logits) - entropy(logits.detach())).exp()


def min_max(values: _Values) -> _Values:
    scaled: _Values = (values - values.min()) / (values.max() - values.min() + 1e-12)
    return scaled


def augmented(frames: Pixels) -> Pixels:
    """One strong change of colour and geometry, drawn for the whole batch."""
    changed: Tensor = _STRONG(torch.tensor(frames).permute(0, 3, 1, 2))
    return changed.permute(0, 2, 3, 1).contiguous().numpy()
