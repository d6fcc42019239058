"""What a round of distillation minimises, for a batch of frames and the teacher's logits."""

from functools import partial

import torch
from torch import Tensor, cosine_similarity, nn

from acclimate.cloud.student import Student
from acclimate.formats.arrays import Pixels
from acclimate.formats.bundle import Bundle
from acclimate.formats.network import EPSILON

TEACHER_TEMPERATURE = 0.5
_LOGIT_WEIGHT, _STATISTICS_WEIGHT = 1 / 3, 5 / 3
_FIRST_LATE_STAGE = 3


def cross_entropy(student: Student, frames: Pixels, answers: Tensor, *, damped: bool) -> Tensor:
    """If `damped`, the student's own opinion is part of the target."""
    logits = student(frames)
    target = answers / TEACHER_TEMPERATURE + damped * logits.detach()
    return nn.functional.cross_entropy(logits, target.softmax(dim=1))


class Alignment:
    """For diverse frames that show a part of the classes, and must teach the others as well.

    Cross-entropy heeds only a frame's top few classes. These terms constrain its whole feature:
    - it turns towards the head's rows for the teacher's answer;
    - its logits turn towards the teacher's, all of them;
    - the late layers' inputs get the statistics that they have at home.
    The first and the last take a batch to hold no class in particular.
    """

    def __init__(self, student: Student, bundle: Bundle) -> None:
        self._student, self._shifts = student, dict[nn.Module, Tensor]()
        self._rows = student.head - student.head.mean(dim=0)
        mean, variance = map(student.head.new_tensor, (bundle.source.mean, bundle.source.variance))
        for conv, span in bundle.header.network.spans():
            if conv.stage >= _FIRST_LATE_STAGE:
                hook = partial(self._note_shift, mean[span], variance[span] + EPSILON)
                student.units[conv.name].norm.register_forward_pre_hook(hook)

    def __call__(self, frames: Pixels, answers: Tensor) -> Tensor:
        logits, features = self._student.with_features(frames)
        by_feature = cosine_similarity(_centred(features, 0), answers.softmax(dim=1) @ self._rows)
        by_logits = cosine_similarity(_centred(logits, 1), _centred(answers, 1))
        shift = torch.stack(list(self._shifts.values())).mean()
        return _STATISTICS_WEIGHT * shift - (by_feature + _LOGIT_WEIGHT * by_logits).mean()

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
