"""What a round of distillation minimises, given frames and what the teacher saw in them."""

from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, cosine_similarity, nn

from acclimate.cloud import guide
from acclimate.cloud.crops import Crops
from acclimate.cloud.imitation import Pairs
from acclimate.cloud.student import Student, cells
from acclimate.formats.arrays import Pixels
from acclimate.formats.bundle import Bundle
from acclimate.formats.network import EPSILON

TEACHER_TEMPERATURE = 0.5
_LOGIT_WEIGHT, _STATISTICS_WEIGHT, _GUIDE_WEIGHT = 1 / 3, 5 / 3, 2
_PAIR_WEIGHTS = {3: 4, 4: 1}  # by stage
_FIRST_LATE_STAGE = 3


class Batch(NamedTuple):
    frames: Pixels
    crops: Crops
    answers: Tensor
    """The teacher's logits."""
    tokens: Tensor | None
    """The guide's, if there is one."""
    pairs: Pairs | None


def cross_entropy(student: Student, batch: Batch, *, damped: bool) -> Tensor:
    """If `damped`, the student's own opinion is part of the target."""
    logits = student(batch.crops.cut(batch.frames))
    target = batch.answers / TEACHER_TEMPERATURE + damped * logits.detach()
    return nn.functional.cross_entropy(logits, target.softmax(dim=1))


class Alignment:
    """For diverse frames that show a part of the classes, and must teach the others as well.

    Cross-entropy heeds only a frame's top few classes. These terms constrain its whole feature:
    - it turns towards the head's rows for the teacher's answer;
    - its logits turn towards the teacher's, all of them;
    - the late layers' inputs get the statistics that they have at home;
    - with a guide, each cell of its middle stage turns towards what it would be at home;
    - with imitated images, their late stages turn towards the source model's on the clean ones.
    All but the second take a batch to hold no class in particular.
    """

    def __init__(self, student: Student, bundle: Bundle, guided_by: guide.Guide | None) -> None:
        self._student, self._guide, self._shifts = student, guided_by, dict[nn.Module, Tensor]()
        self._source = Student(bundle, bundle.source)
        self._rows = student.head - student.head.mean(dim=0)
        mean, variance = map(student.head.new_tensor, (bundle.source.mean, bundle.source.variance))
        for conv, span in bundle.header.network.spans():
            if conv.stage >= _FIRST_LATE_STAGE:
                hook = partial(self._note_shift, mean[span], variance[span] + EPSILON)
                student.units[conv.name].norm.register_forward_pre_hook(hook)

    def __call__(self, batch: Batch) -> Tensor:
        seen, answers, pairs = batch.crops.cut(batch.frames), batch.answers, batch.pairs
        # One batch, so that real and imitated frames share their statistics.
        both = self._student.stages(np.concatenate([seen, pairs.imitated]) if pairs else seen)
        stages = [maps[: len(seen)] for maps in both]
        logits, features = self._student.classify(stages[-1]), stages[-1].float().mean(dim=(2, 3))
        by_feature = cosine_similarity(_centred(features, 0), answers.softmax(dim=1) @ self._rows)
        by_logits = cosine_similarity(_centred(logits, 1), _centred(answers, 1))
        shift = torch.stack(list(self._shifts.values())).mean()
        likeness = by_feature + _LOGIT_WEIGHT * by_logits
        if self._guide and batch.tokens is not None:
            by_cells = self._guide.likeness(stages[guide.STAGE], batch.tokens, batch.crops)
            likeness = likeness + _GUIDE_WEIGHT * by_cells
        if pairs:
            at_home = self._source.stages(pairs.clean)
            for stage, weight in _PAIR_WEIGHTS.items():
                own, wanted = cells(both[stage][len(seen) :]), cells(at_home[stage])
                by_pairs = cosine_similarity(own.flatten(1), wanted.flatten(1)).mean()
                likeness = likeness + weight * by_pairs
        return _STATISTICS_WEIGHT * shift - likeness.mean()

    def _note_shift(
        self, home_mean: Tensor, home_variance: Tensor, norm: nn.Module, inputs: tuple[Tensor]
    ) -> None:
        """The divergence between two Gaussians, averaged over the channels."""
        if not torch.is_grad_enabled():  # a pass for the statistics, which has no loss
            return
        values = inputs[0].float()
        mean = values.mean(dim=(0, 2, 3))
        variance = (values.square().mean(dim=(0, 2, 3)) - mean**2).clamp(min=0) + EPSILON
        ratio, gap = variance / home_variance, (mean - home_mean) ** 2 / home_variance
        self._shifts[norm] = (ratio - ratio.log() - 1 + gap).mean() / 2


def _centred(values: Tensor, dim: int) -> Tensor:
    return values - values.mean(dim, keepdim=True)
