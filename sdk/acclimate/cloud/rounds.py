"""One round of training for one condition: frames in, a verdict and perhaps a profile out."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from msgspec import structs

from acclimate.cloud import distillation, gate
from acclimate.cloud.student import Student
from acclimate.cloud.teachers.base import Head
from acclimate.formats import thumbnail
from acclimate.formats.arrays import Array, Floats, Pixels
from acclimate.formats.bundle import Bundle
from acclimate.formats.descriptor import SCENE_RADIUS
from acclimate.formats.network import STAGES, Parameters
from acclimate.formats.profile import Header, Profile

_MIN_TRAINING_FRAMES = 16
_SEVERE_SHIFT = 0.45  # on one class, severity 1 measures 0.2 to 0.35, and severity 5 over 0.55
_MIN_FRAMES_TO_GIVE_UP = 160


@dataclass(frozen=True)
class Lesson:
    """All that a round needs but the bundle, so that it can run on another machine."""

    header: Header
    """Of the profile to come, whose depth the round decides."""
    frames: Pixels
    features: Floats
    head: Head
    """The teacher's, for its `features`."""
    thumbnails: Floats
    held_out: Array
    distance: float
    """From the condition's descriptor to home."""
    live: Profile | None
    neighbour: Profile | None
    """The nearest profile of another condition."""
    afresh: bool
    """Do not build on the live profile: the frames that taught it are gone or in doubt."""
    settings: distillation.Settings
    rng: np.random.Generator


class Outcome(NamedTuple):
    summary: str
    profile: bytes | None = None
    agreements: tuple[float, float] = (0, 0)
    finished: bool = False
    """More frames are unlikely to help."""
    narrow: bool = False
    """The frames showed few classes."""


def run_round(
    bundle: Bundle, lesson: Lesson, checkpoint: Callable[[], None] = lambda: None
) -> Outcome:
    """`checkpoint` is called at each step of training, and may raise."""
    labels = lesson.head(lesson.features).argmax(axis=1)
    diversity = distillation.diversity(labels, len(bundle.header.classes))
    return _teach(bundle, lesson, diversity, checkpoint)._replace(narrow=diversity < 0.5)


def _teach(
    bundle: Bundle, lesson: Lesson, diversity: float, checkpoint: Callable[[], None]
) -> Outcome:
    held_out, source, settings, rng = lesson.held_out, bundle.source, lesson.settings, lesson.rng
    if held_out.sum() < gate.MIN_HELD_OUT or (~held_out).sum() < _MIN_TRAINING_FRAMES:
        return Outcome("too few distinct frames to train on and to test on")
    logits = lesson.head(lesson.features, diversity)
    live = lesson.live if lesson.live and lesson.live.header.depth else None
    if (
        live is None
        and diversity < 0.5
        and (reason := _reason_to_wait(bundle, lesson, logits, rng))
    ):
        return Outcome(reason)

    depth = distillation.depth_for(diversity)
    start = _start(source, live, lesson, depth)
    trained = distillation.distil(
        bundle, start, lesson.frames[~held_out], logits[~held_out], depth, settings, rng, checkpoint
    )
    enough = len(logits) >= _MIN_FRAMES_TO_GIVE_UP
    header = structs.replace(lesson.header, depth=depth)
    tests, answers = lesson.frames[held_out], logits[held_out]
    frozen = Student(bundle, source).logits(tests)
    current = Student(bundle, live.parameters).logits(tests) if live else None
    # Judge what devices will get: the profile after its quantisation.
    candidate = Profile.decode(Profile(header, trained).encode(bundle), bundle).parameters
    after = Student(bundle, candidate).logits(tests)
    verdict = gate.judge(answers, frozen, after, current)
    agreements = verdict.agreement_before, verdict.agreement_after
    summary = (
        f"{verdict.gain:+.2f} nats and {agreements[0]:.0%} -> {agreements[1]:.0%} agreement "
        f"on {len(tests)} held-out frames, diversity {diversity:.2f}"
    )
    if verdict.passed:
        calibrated = replace(trained, logit_scale=verdict.logit_scale)
        return Outcome(summary, Profile(header, calibrated).encode(bundle), agreements)
    if lesson.live is None and enough and verdict.agreement_before >= 0.6:
        untouched = Profile(structs.replace(header, depth=0), source).encode(bundle)
        summary += "; the source model needs no help"
        return Outcome(summary, untouched, (agreements[0], agreements[0]), finished=True)
    return Outcome(summary)  # the held-out frames are too few to show that more would not help


def _reason_to_wait(
    bundle: Bundle, lesson: Lesson, teacher_logits: Floats, rng: np.random.Generator
) -> str | None:
    """A profile taught by a few classes favours them, at the cost of any that come later.

    That is worth it only where the source model has broken down, and not just on these classes.
    """
    counts = np.bincount(teacher_logits.argmax(axis=1))
    if thumbnail.one_scene(lesson.thumbnails) > 0.5:
        if counts.max() > 0.8 * counts.sum():
            return "one scene with one answer has nothing to teach"
        if lesson.distance < SCENE_RADIUS:
            return "one scene, whose own look may be all of the shift"
    sample = rng.permutation(len(teacher_logits))[:32]
    student = Student(bundle, bundle.source)
    if gate.agreement(teacher_logits[sample], student.logits(lesson.frames[sample])) >= 0.5:
        return "few classes, and the source model copes with them"
    student.use_batch_statistics(STAGES)
    student.logits(lesson.frames[sample])
    measured = student.snapshot()
    shifts = bundle.relative_shifts(bundle.source, measured.mean, measured.variance)
    return "few classes, under a mild shift" if shifts[:3].mean() < _SEVERE_SHIFT else None


def _start(source: Parameters, live: Profile | None, lesson: Lesson, depth: int) -> Parameters:
    """Stages that this round leaves alone must be the source model's."""
    own = live if live and live.header.depth <= depth and not lesson.afresh else None
    if (nearest := own or lesson.neighbour) and nearest.header.depth == depth == STAGES:
        return distillation.carried(nearest.parameters, source, lesson.settings.carried_share)
    return own.parameters if own else source
