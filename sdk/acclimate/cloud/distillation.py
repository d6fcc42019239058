"""Distils the teacher's answers on one condition's frames into the student's early layers."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from acclimate.cloud import losses
from acclimate.cloud.crops import Crops
from acclimate.cloud.guide import Guide
from acclimate.cloud.imitation import Imitation
from acclimate.cloud.muon import Muon, size
from acclimate.cloud.student import Student
from acclimate.formats.arrays import Array, Floats, Pixels
from acclimate.formats.bundle import Bundle
from acclimate.formats.network import STAGES, Parameters

_BATCH, _PAIRS = 16, 8
_MIN_STEPS = 14
_EPOCHS, _ALIGNING_EPOCHS = 4, 9


@dataclass(frozen=True)
class Settings:
    max_steps: int = 150
    affine_rate: float = 6e-3
    """Rates are relative to each layer's size, which differs sixfold between checkpoints."""
    convolution_rate: float = 3e-3
    """For stages 1 and 2. With 0, a profile holds BN terms only."""
    covered_boost: float = 1.5
    """Multiplies the rates where the frames show every class."""
    align_features: bool = True
    """The loss for diverse frames that do not show every class. Without it, cross-entropy."""
    carried_share: float = 0.5
    """Of the changes in the nearest profile, its own included, from which diverse frames start."""
    guide: Guide | None = None
    """Adds a term to the alignment loss."""
    home: Pixels | None = None
    """Images of many classes, from which to imitate the condition. They add another."""


def diversity(labels: Array, classes: int) -> float:
    """0 if the frames show one class, 1 if they show most classes or several dozen."""
    counts = np.bincount(labels)
    return breadth(counts.sum() ** 2 / (counts**2).sum(), classes)


def breadth(effective: float, classes: int) -> float:
    """`diversity`, from an effective number of classes."""
    return float(np.clip((effective - 1) / (min(0.7 * classes, 40) - 1), 0, 1))


def covers(labels: Array, classes: int) -> bool:
    """Whether nearly every class has examples, so that training cannot leave one behind."""
    counts = np.bincount(labels, minlength=classes)
    return bool((counts >= 2).mean() > 0.8)


def depth_for(diversity: float) -> int:
    """How many stages get new statistics. In the last they would subtract a shared class."""
    return STAGES if diversity > 0.6 else STAGES - 1


def is_varied(bundle: Bundle, home: Pixels) -> bool:
    """Whether these images could join a batch without giving it a class in particular."""
    labels = Student(bundle, bundle.source).logits(home).argmax(axis=1)
    return depth_for(diversity(labels, len(bundle.header.classes))) == STAGES


def carried(parameters: Parameters, source: Parameters, share: float) -> Parameters:
    """A starting point that keeps a share of what earlier frames taught."""
    return Parameters(
        share * parameters.gamma + (1 - share) * source.gamma,
        share * parameters.beta + (1 - share) * source.beta,
        source.mean,
        source.variance,
        {name: share * delta for name, delta in parameters.deltas.items()},
    )


def distil(
    bundle: Bundle,
    start: Parameters,
    frames: Pixels,
    teacher_logits: Floats,
    depth: int,
    settings: Settings,
    rng: np.random.Generator,
    checkpoint: Callable[[], None] = lambda: None,
) -> Parameters:
    """Train, with new statistics in the first `depth` stages.

    Frames that show only some classes can teach the look of a condition and no more, so stage 4
    stays as it is. Frames that show them all can teach the classes too. `checkpoint` is called at
    each step, and may raise.
    """
    student = Student(bundle, start)
    covered = depth == STAGES and covers(teacher_logits.argmax(axis=1), teacher_logits.shape[1])
    wide = depth == STAGES and not covered
    stages, boost = (STAGES, settings.covered_boost) if covered else (STAGES - 1, 1)
    units = [unit for unit in student.units.values() if unit.conv.stage < stages]
    adam = torch.optim.Adam(
        _group(list(unit.norm.parameters()), boost * settings.affine_rate) for unit in units
    )
    weights = [u.weight for u in units if settings.convolution_rate and u.conv.stage in (1, 2)]
    muon = Muon(weights, boost * settings.convolution_rate)
    batches = _batches(len(frames), _ALIGNING_EPOCHS if wide else _EPOCHS, settings.max_steps, rng)

    def decay(step: int) -> float:
        return 1 - step / len(batches)

    schedule = torch.optim.lr_scheduler.LambdaLR(adam, decay)
    answers = torch.tensor(teacher_logits, device=student.head.device)
    aligning = wide and settings.align_features
    tokens = settings.guide.tokens(frames, checkpoint) if aligning and settings.guide else None
    home = settings.home if aligning else None
    imitation = None if home is None else Imitation(home, frames, rng)
    loss: Callable[[losses.Batch], Tensor] = (
        losses.Alignment(student, bundle, settings.guide)
        if aligning
        else partial(losses.cross_entropy, student, damped=not covered)
    )

    student.use_batch_statistics(depth)
    for step, rows in enumerate(batches):
        checkpoint()
        chosen, seen = frames[rows], None if tokens is None else tokens[rows]
        pairs = imitation.draw(_PAIRS) if imitation else None
        loss(losses.Batch(chosen, Crops.draw(chosen, rng), answers[rows], seen, pairs)).backward()
        muon.step(decay(step))
        adam.step()
        adam.zero_grad()
        schedule.step()

    student.use_batch_statistics(depth)  # afresh, on whole frames and the final weights
    student.logits(frames[rng.permutation(len(frames))])
    return student.snapshot()


def _batches(frames: int, epochs: int, max_steps: int, rng: np.random.Generator) -> Array:
    """Rows of the frames, for each step."""
    steps = min(max(math.ceil(epochs * frames / _BATCH), _MIN_STEPS), max_steps)
    order = [rng.permutation(frames) for _ in range(math.ceil(steps * _BATCH / frames))]
    return np.concatenate(order)[: steps * _BATCH].reshape(steps, -1)


def _group(terms: Sequence[Tensor], rate: float) -> dict[str, object]:
    return {"params": [term.requires_grad_() for term in terms], "lr": rate * size(terms[0])}
