"""What every runtime offers, and how its answers are checked."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from acclimate.formats.arrays import Array, Floats, Pixels, softmax
from acclimate.formats.bundle import Precision
from acclimate.formats.network import Parameters

PROBE_FRAMES = 2
"""The most that a probe takes at once. More cost memory, and are no faster per frame."""

# Processors round INT8 sums differently, and the differences grow through the layers.
_TOLERANCES: dict[Precision, float] = {"int8": 0.25, "fp16": 0.05, "fp32": 0.02}
_SMALLEST_SPREAD = 2.0  # of logits, so that a close call between two classes is not magnified


class Output(NamedTuple):
    probabilities: Floats
    features: Floats


Model = Callable[[Pixels], Output]
"""One set of parameters, ready to classify single frames from any thread."""
Probe = Callable[[Mapping[str, Array]], list[Floats]]
"""From `fold.probe_inputs` to the batch's means and variances."""


class Backend(Protocol):
    """Models and probes give their resources back when the last reference to them goes."""

    name: str
    precision: Precision
    source: Model
    """The model as trained. It has passed the bundle's self-check."""
    engine_files: Sequence[Path]
    """What it has built for this device, and keeps between starts."""

    def load(self, parameters: Parameters, sample: Pixels) -> Model:
        """`sample` is a frame that suits the parameters, on which the result may be checked."""

    def probe(self, parameters: Parameters) -> Probe: ...


def agrees(probabilities: Floats, expected_logits: Floats, precision: Precision) -> bool:
    """Whether an answer is the expected one, up to the rounding of its precision."""
    found, expected = (np.log(p + 1e-30) for p in (probabilities, softmax(expected_logits)))
    limit = _TOLERANCES[precision] * max(float(expected.std()), _SMALLEST_SPREAD)
    return bool((found - expected).std() <= limit)
