"""Refits BN statistics, as deep and as far as the evidence supports.

Statistics measure the condition and the content together, and normalising by them removes both.
On shuffled photos the content averages out; on one class or one scene it is the answer itself.
So each stage moves only as far as its shift exceeds what content alone could have caused.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from acclimate.device.backends.base import PROBE_FRAMES, Backend, Probe
from acclimate.formats import thumbnail
from acclimate.formats.arrays import Floats, Pixels
from acclimate.formats.bundle import Bundle
from acclimate.formats.descriptor import SCENE_RADIUS
from acclimate.formats.fold import probe_inputs
from acclimate.formats.network import STAGES, Parameters

SCHEDULE = (16, 40, 96, 384, 1536)
"""The counts of distinct frames at which a condition is refitted."""

_FIRST_LOOK_FRAMES = 4
_MIN_JUDGED_FRAMES, _MAX_JUDGED_FRAMES = 40, 64
_MAX_DOUBT_TO_COPE = 0.6  # the share of unsure answers, which is a tenth at home
# The most that each stage may move, for frames of one class and for diverse ones.
_NARROW_WEIGHTS = np.array([1, 1, 1, 0, 0])
_SHALLOW_WEIGHTS = np.array([1, 1, 0, 0, 0])
_DIVERSE_WEIGHTS = np.array([1, 1, 1, 0.9, 0.6])
_JUDGING_WEIGHTS = np.array([1, 1, 1, 0.5, 0])
_CLASS_SHARE = 0.25  # of one photo's content shift, the part that a whole class has in common
_LARGE_SHIFT = 0.75
_MIN_EXCESS = 1.6  # a shift under this many times the content's is no evidence


class Measurement(NamedTuple):
    parameters: Parameters
    """The base, with the frames' own statistics."""
    frames: int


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
    one_scene: float
    clear_cut: Measurement | None = None
    """Set after a whole refit to a large shift, which more frames need only refine."""

    def needs_help(self, distance: float) -> bool:
        """False if content alone may explain a condition at this `distance` from home."""
        if self.one_scene > 0.5 and distance < SCENE_RADIUS:
            return False
        return self.diversity > 0.5 or self.shift > _MIN_EXCESS * _CLASS_SHARE


def refit(
    bundle: Bundle,
    backend: Backend,
    base: Parameters,
    frames: Sequence[Pixels],
    thumbnails: Floats,
    depth: int = STAGES,
) -> Refit:
    """Fit the first `depth` stages of `base` to distinct frames of one condition."""
    one_scene, diversity = thumbnail.one_scene(thumbnails), 0.0
    judged = len(frames) >= _MIN_JUDGED_FRAMES and one_scene < 0.5
    narrow_content = 1.5 * one_scene + _CLASS_SHARE

    probe = backend.probe(base)
    measured = _measure(probe, Measurement(base, 0), frames[:_FIRST_LOOK_FRAMES])
    # A few frames overstate a shift. Most passing scenes end here, at a fraction of the cost.
    shift = float(_shifts(bundle, base, measured)[:3].mean())
    if not judged and shift < _MIN_EXCESS * narrow_content:
        return Refit(None, np.zeros(STAGES), diversity, shift, one_scene)
    measured = _measure(probe, measured, frames[_FIRST_LOOK_FRAMES:])
    del probe  # and its weights, before any model is loaded

    def answers(weights: Floats) -> Floats:
        parameters = _blend(bundle, base, measured, weights) if weights.any() else base
        model = (
            backend.source if parameters is bundle.source else backend.load(parameters, frames[0])
        )
        return np.stack([model(frame).probabilities for frame in frames[:_MAX_JUDGED_FRAMES]])

    if judged:
        # Judged after a middling refit: under a severe shift, the source model's answers collapse
        # to a few classes and a deep refit's scatter over all, whatever the frames show.
        diversity = _diversity(answers(_JUDGING_WEIGHTS)) * (1 - 2 * one_scene)

    shifts = _shifts(bundle, base, measured)
    shift = float(shifts[:3].mean())
    content = narrow_content + diversity * (1 / len(frames) - _CLASS_SHARE)
    weights = _NARROW_WEIGHTS + diversity**2 * (_DIVERSE_WEIGHTS - _NARROW_WEIGHTS)
    weights = weights * _ramp(shift / content, 1.7, 2.8) * _ramp(shifts / content, 0.16, 0.8)
    weights[depth:] = 0
    if weights.max() >= 0.05 and diversity < 0.5:
        choices = weights, weights * _SHALLOW_WEIGHTS, 0 * weights
        weights = choices[_clearest([answers(choice) for choice in choices])]
    elif weights.max() >= 0.05:
        none = answers(0 * weights)
        if np.mean(none.max(axis=1) < bundle.header.low_confidence) <= _MAX_DOUBT_TO_COPE:
            weights = weights * (1, 0.5, 0)[_surest(answers(weights), answers(weights / 2), none)]
    if weights.max() < 0.05:
        return Refit(None, 0 * weights, diversity, shift, one_scene)
    fitted = _blend(bundle, base, measured, weights)
    clear_cut = (
        measured if shift > _LARGE_SHIFT and np.allclose(weights, _DIVERSE_WEIGHTS) else None
    )
    return Refit((fitted.mean, fitted.variance), weights, diversity, shift, one_scene, clear_cut)


def extend(
    bundle: Bundle, backend: Backend, base: Parameters, earlier: Refit, frames: Sequence[Pixels]
) -> Refit:
    """Add further frames to a clear-cut refit."""
    assert earlier.clear_cut is not None
    measured = _measure(backend.probe(base), earlier.clear_cut, frames)
    fitted = _blend(bundle, base, measured, earlier.weights)
    return replace(earlier, statistics=(fitted.mean, fitted.variance), clear_cut=None)


def _shifts(bundle: Bundle, base: Parameters, measured: Measurement) -> Floats:
    return bundle.relative_shifts(base, measured.parameters.mean, measured.parameters.variance)


def _blend(bundle: Bundle, base: Parameters, measured: Measurement, weights: Floats) -> Parameters:
    share = weights[bundle.header.network.channel_stages()].astype(np.float32)
    return replace(
        base,
        mean=base.mean + share * (measured.parameters.mean - base.mean),
        variance=base.variance + share * (measured.parameters.variance - base.variance),
    )


def _surest(whole: Floats, half: Floats, none: Floats) -> int:
    """Where the model still copes, a whole refit can cost more than it mends.

    Half of a large shift can leave the layers at odds and confidently wrong, so that counts only
    if it keeps most answers, and they are not mostly one class. Every refit costs some confidence,
    so none needs a clear lead, and answers that the whole refit often confirms.
    """
    confirmed, kept = (np.mean(p.argmax(axis=1) == none.argmax(axis=1)) for p in (whole, half))
    varied = np.bincount(half.argmax(axis=1)).max() / len(half) <= (1 + 1 / half.shape[1]) / 2
    weights = np.array([1, kept >= 0.7 and varied, 0.8 * (confirmed >= 0.3)])
    return int((weights * np.max([whole, half, none], axis=2).mean(axis=1)).argmax())


def _clearest(probabilities: Sequence[Floats]) -> int:
    """Which model most often sees the class that the first, the deepest refit, sees most often.

    The source model cannot name that class itself: under a severe shift it has a favourite.
    """
    labels = np.argmax(probabilities, axis=2)
    return int((labels == np.bincount(labels[0]).argmax()).sum(axis=1).argmax())


def _measure(probe: Probe, earlier: Measurement, frames: Sequence[Pixels]) -> Measurement:
    """Statistics at every layer, with each chunk normalised by all the frames so far."""
    running = earlier.parameters
    for start in range(0, len(frames), PROBE_FRAMES):
        chunk = np.stack(frames[start : start + PROBE_FRAMES])
        share = len(chunk) / (earlier.frames + start + len(chunk))
        feeds = probe_inputs(chunk, running, np.full(len(running.mean), share))
        mean, variance = probe(feeds)
        gap = mean - running.mean
        running = replace(
            running,
            mean=running.mean + share * gap,
            variance=(1 - share) * (running.variance + share * gap**2) + share * variance,
        )
    return Measurement(running, earlier.frames + len(frames))


def _diversity(probabilities: Floats) -> float:
    """From how often two frames share a top class. Ranks, because confidence varies by model."""
    count, classes = probabilities.shape
    top = min(5, max(classes // 20, 1))
    votes = np.bincount(np.argpartition(-probabilities, top - 1)[:, :top].ravel())
    shared, chance = (votes * (votes - 1)).sum() / (top * count * (count - 1)), top / classes
    # Under severe corruption, shuffled photos mostly measure under 0.15 and one class over 0.3.
    return float(_ramp((shared - chance) / np.sqrt(chance), 0.3, 0.15))


def _ramp(value: Floats | float, zero: float, one: float) -> Floats:
    return np.asarray(np.clip((value - zero) / (one - zero), 0, 1))
