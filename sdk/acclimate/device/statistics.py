"""Refits BN statistics, as deep and as far as the evidence supports.

Statistics measure the condition and the content together, and normalising by them removes both.
On shuffled photos the content averages out; on one class or one scene it is the answer itself.
So each stage moves only as far as its shift exceeds what content alone could have caused.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from acclimate.device.backends.onnx_runtime import Probe
from acclimate.formats import thumbnail
from acclimate.formats.arrays import Floats, Pixels, softmax
from acclimate.formats.bundle import Bundle
from acclimate.formats.fold import probe_inputs
from acclimate.formats.network import STAGES, Parameters

SCHEDULE = (16, 40, 96, 384, 1536)
"""The counts of distinct frames at which a condition is refitted."""

_CHUNK = 16
_CHECKED_FRAMES = 32
# The most that each stage may move, for frames of one class and for diverse ones.
_NARROW_WEIGHTS = np.array([1, 1, 1, 0.5, 0])
_DIVERSE_WEIGHTS = np.array([1, 1, 1, 0.9, 0.6])
_CLASS_SHARE = 0.25  # of one photo's content shift, the part that a whole class has in common


@dataclass(frozen=True)
class Refit:
    statistics: tuple[Floats, Floats] | None
    """Means and variances, or `None` where the evidence supports no change."""
    weights: Floats
    """How far each stage moved, from 0 to 1."""
    diversity: float
    """0 for one class, 1 for a mix as wide as the model's classes."""
    shift: float
    """How far the early stages are from the base, in units of one photo's content shift."""

    @property
    def needs_help(self) -> bool:
        """False if content alone explains the shift, so that uploads would be wasted."""
        return self.diversity > 0.5 or self.shift > 0.8 * _CLASS_SHARE


def refit(
    bundle: Bundle,
    probe: Probe,
    base: Parameters,
    frames: Sequence[Pixels],
    thumbnails: Floats,
    depth: int = STAGES,
) -> Refit:
    """Fit the first `depth` stages of `base` to distinct frames of one condition."""
    network = bundle.header.network
    stages = network.channel_stages()
    chunks = [np.stack(frames[i : i + _CHUNK]) for i in range(0, len(frames), _CHUNK)]
    measured, deep_confidences = _measure(probe, base, chunks)

    def blend(weights: Floats) -> Parameters:
        share = weights[stages].astype(np.float32)
        return replace(
            base,
            mean=base.mean + share * (measured.mean - base.mean),
            variance=base.variance + share * (measured.variance - base.variance),
        )

    # Refitting the last stages erases whatever class all the frames share, and confidence falls
    # to a half or less. On diverse frames it hardly changes. Counting predicted classes would not
    # do: under a severe shift they are collapsed before a refit and scattered after it.
    shallow, fixed = blend(_NARROW_WEIGHTS), np.zeros(network.channels)
    checked = chunks[-(_CHECKED_FRAMES // _CHUNK) :]
    shallow_confidences = [_confidence(probe(probe_inputs(c, shallow, fixed))[0]) for c in checked]
    kept = sum(deep_confidences[-len(checked) :]) / sum(shallow_confidences)
    one_scene = _ramp(thumbnail.overlap(thumbnails), 0.1, 1)
    diversity = float(_ramp(kept, 0.72, 0.88) * _ramp(one_scene, 0.2, 0))

    shifts = bundle.relative_shifts(base, measured.mean, measured.variance)
    shift = float(shifts[:3].mean())
    content = 3 * one_scene + _CLASS_SHARE + diversity * (1 / len(frames) - _CLASS_SHARE)
    weights = _NARROW_WEIGHTS + diversity * (_DIVERSE_WEIGHTS - _NARROW_WEIGHTS)
    weights = weights * _ramp(shift / content, 0.6, 2.4) * _ramp(shifts / content, 0.16, 0.8)
    weights[depth:] = 0
    fitted = blend(weights)
    statistics = (fitted.mean, fitted.variance) if weights.max() > 0.05 else None
    return Refit(statistics, weights, diversity, shift)


def _measure(
    probe: Probe, base: Parameters, chunks: Sequence[Pixels]
) -> tuple[Parameters, list[float]]:
    """Statistics at every layer, with each chunk normalised by all the frames so far."""
    running, seen, confidences = base, 0, []
    for chunk in chunks:
        seen += len(chunk)
        share = len(chunk) / seen
        feeds = probe_inputs(chunk, running, np.full(len(base.mean), share))
        logits, mean, variance = probe(feeds)
        gap = mean - running.mean
        running = replace(
            running,
            mean=running.mean + share * gap,
            variance=(1 - share) * (running.variance + share * gap**2) + share * variance,
        )
        confidences.append(_confidence(logits))
    return running, confidences


def _confidence(logits: Floats) -> float:
    """The top probabilities' lead over chance, summed over the frames."""
    return float((softmax(logits).max(axis=1) - 1 / logits.shape[1]).sum()) + 1e-9


def _ramp(value: Floats | float, zero: float, one: float) -> Floats:
    return np.asarray(np.clip((value - zero) / (one - zero), 0, 1))
