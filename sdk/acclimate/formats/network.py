"""A Conv-BN network as plain data, and the parameters that adaptation changes in it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Literal

import msgspec
import numpy as np

from acclimate.formats.arrays import Array, Floats

INPUT = "input"
"""The name by which the first layer refers to the normalised image."""
EPSILON = 1e-5
STAGES = 5
"""The stem is stage 0. Stages 1 to 4 work at strides 4, 8, 16 and 32."""

Count = Annotated[int, msgspec.Meta(ge=1, le=65536)]
Margin = Annotated[int, msgspec.Meta(ge=0, le=256)]
Stage = Annotated[int, msgspec.Meta(ge=0, lt=STAGES)]


class Conv(msgspec.Struct, frozen=True, tag="conv"):
    """A square convolution, its batch normalisation and an optional ReLU."""

    name: str
    source: str
    shape: tuple[Count, Count, Count, Count]
    stride: Count
    padding: Margin
    dilation: Count
    groups: Count
    stage: Stage
    relu: bool = False


class Add(msgspec.Struct, frozen=True, tag="add"):
    """A residual sum and an optional ReLU."""

    name: str
    source: str
    other: str
    relu: bool = False


class Pool(msgspec.Struct, frozen=True, tag="pool"):
    name: str
    source: str
    mode: Literal["max", "average"]
    kernel: Count
    stride: Count
    padding: Margin
    ceil_mode: bool
    count_padding: bool


Layer = Conv | Add | Pool


class Network(msgspec.Struct, frozen=True):
    """Layers in running order. The last is averaged over space and feeds a linear head."""

    layers: tuple[Layer, ...]
    features: Count

    def __post_init__(self) -> None:
        if not self.layers or not isinstance(self.layers[0], Conv):
            raise ValueError("a network starts with a convolution")

    @property
    def convs(self) -> list[Conv]:
        return [layer for layer in self.layers if isinstance(layer, Conv)]

    @property
    def channels(self) -> int:
        return sum(conv.shape[0] for conv in self.convs)

    def spans(self) -> Iterator[tuple[Conv, slice]]:
        """Each convolution, with its place in the flat vectors of `Parameters`."""
        start = 0
        for conv in self.convs:
            yield conv, slice(start, start := start + conv.shape[0])

    def channel_stages(self) -> Array:
        """The stage of every entry in the flat vectors."""
        return np.repeat([c.stage for c in self.convs], [c.shape[0] for c in self.convs])


@dataclass(frozen=True, eq=False)
class Parameters:
    """One state of the network. The vectors are float32, with all BN layers end to end."""

    gamma: Floats
    beta: Floats
    mean: Floats
    variance: Floats
    deltas: Mapping[str, Floats] = field(default_factory=dict)
    """What to add to the bundle's convolution weights, by layer name."""
    logit_scale: float = 1.0
    """An inverse temperature that keeps confidence calibrated."""


def statistic_shift(network: Network, base: Parameters, mean: Floats, variance: Floats) -> Floats:
    """Per stage, how far BN statistics lie from those of `base`.

    A channel counts its squared change of mean, in deviations, plus its squared change of
    log deviation. Dead channels count nothing.
    """
    spread = base.variance + EPSILON
    channels = (mean - base.mean) ** 2 / spread + np.log((variance + EPSILON) / spread) ** 2 / 4
    channels *= base.variance > EPSILON / 10
    stages = [conv.stage for conv in network.convs]
    layers = [channels[span].mean() for _, span in network.spans()]
    totals = np.bincount(stages, layers, minlength=STAGES)
    return np.asarray(totals / np.bincount(stages, minlength=STAGES).clip(min=1))
