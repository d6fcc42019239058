"""Decides, on frames that training never saw, whether a new profile may replace the live one."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from acclimate.cloud.losses import TEACHER_TEMPERATURE
from acclimate.formats import thumbnail
from acclimate.formats.arrays import Array, Floats, divergence, softmax

MIN_HELD_OUT = 6
_MARGIN_NATS = 0.01
_MIN_KNOWLEDGE = 0.1  # the lead over a uniform guess, as a share of that guess's entropy
_LOGIT_SCALES = np.geomspace(0.5, 1.5, 23)

Side = Literal["training", "held-out"]


def choose_side(small: Floats, others: Floats, held_out: Array) -> Side | None:
    """Where a new frame goes, given the thumbnails of its condition and which are held out.

    A frame joins those that resemble it. A duplicate, or one that resembles both sides, is of no
    use: `None`.
    """
    differences = thumbnail.differences(small, others)
    sides = set(held_out[differences < thumbnail.SIMILAR].tolist())
    if len(sides) == 2 or (differences < thumbnail.DUPLICATE).any():
        return None
    count = len(held_out) + 1
    wanted = min(count / 4, 14 + count / 14)
    return "held-out" if (sides.pop() if sides else held_out.sum() + 1 <= wanted) else "training"


@dataclass(frozen=True)
class Verdict:
    passed: bool
    gain: float
    """The mean fall in divergence from the teacher, in nats."""
    logit_scale: float
    """What calibrates the new parameters' confidence."""
    agreement_before: float
    agreement_after: float


def judge(
    teacher_logits: Floats, source: Floats, after: Floats, live: Floats | None = None
) -> Verdict:
    """Compare models' logits frame by frame. The gain over the source must exceed its error.

    A few dozen frames seldom prove that an update beats the `live` profile, though it learned from
    more. So it passes if it leads that one at all, or beats the source and is not clearly behind.
    Each is scored at its own best temperature, so that a change of confidence alone wins nothing.
    """
    teacher = softmax(teacher_logits / TEACHER_TEMPERATURE)
    new, scale = _calibrated_divergence(teacher, after)

    def gain_over(logits: Floats) -> tuple[float, float]:
        gains = _calibrated_divergence(teacher, logits)[0] - new
        return float(gains.mean()), float(gains.std(ddof=1) / np.sqrt(len(gains)))

    gain, error = gain_over(source)
    better = gain - error > _MARGIN_NATS
    if live is not None:
        gain, error = gain_over(live)
        better = gain > _MARGIN_NATS or (better and gain + error > _MARGIN_NATS)
    # A teacher that only guesses is matched best by a model that has forgotten everything.
    classes = teacher.shape[1]
    knowledge = divergence(teacher, np.full_like(teacher, 1 / classes)).mean() - new.mean()
    return Verdict(
        bool(better and knowledge > _MIN_KNOWLEDGE * np.log(classes)),
        gain,
        scale,
        agreement(teacher_logits, source if live is None else live),
        agreement(teacher_logits, after),
    )


def agreement(teacher_logits: Floats, logits: Floats) -> float:
    return float((teacher_logits.argmax(axis=1) == logits.argmax(axis=1)).mean())


def _calibrated_divergence(teacher: Floats, logits: Floats) -> tuple[Floats, float]:
    table = divergence(teacher, softmax(_LOGIT_SCALES[:, None, None] * logits))
    best = table.mean(axis=1).argmin()
    return table[best], float(_LOGIT_SCALES[best])
