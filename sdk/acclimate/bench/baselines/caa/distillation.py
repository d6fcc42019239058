"""CAA's heterogeneous distillation: heads on several stages, and gated alignment at stage 3."""

import math
from collections.abc import Sequence
from typing import Any

import timm
import torch
from torch import Tensor, nn
from torch.nn import functional

from acclimate.bench.baselines import base
from acclimate.bench.baselines.caa.teacher import View
from acclimate.cloud.compute import mixed_precision, normalised, processor
from acclimate.cloud.student import Student
from acclimate.formats.arrays import Pixels

_RATES, _TAU_CE = (0.03, 2.5e-4), 0.23
# Ours.
_PATIENCE = 5
_EPSILON = 1.2
_FEATURE_WEIGHT = _VALUE_WEIGHT = 1.0
_GATE_SHUT, _GATE_OPEN, _GATE_RATE = 0.8, 0.2, 0.1  # losses, as shares of a uniform guess's
_GROUPS = 4


class TinyViT(nn.Module):
    """The paper's transformer student, with the two methods of `Student` that CAA calls."""

    def __init__(self, name: str, **options: Any) -> None:
        super().__init__()
        self.network: Any = timm.create_model(name, **options)
        self.requires_grad_(False).eval().to(processor())

    def stages(self, frames: Pixels) -> list[Tensor]:
        config = self.network.pretrained_cfg
        with mixed_precision():
            outputs = [self.network.patch_embed(normalised(frames, config["mean"], config["std"]))]
            for stage in self.network.stages:
                outputs.append(stage(outputs[-1]))
        return outputs

    def classify(self, last_stage: Tensor) -> Tensor:
        logits: Tensor = self.network.head(last_stage.float())
        return logits


Staged = Student | TinyViT


class Distiller:
    """Trains the student's affine terms (ours). `stages` and `view` give the shapes."""

    def __init__(
        self, student: Staged, stages: Sequence[Tensor], view: View, *, heads: bool, align: bool
    ) -> None:
        classes, width, channels = view.logits.shape[1], view.tokens.shape[-1], stages[3].shape[1]
        self._student, self._align = student, align
        self._heads = nn.ModuleList(nn.Linear(s.shape[1], classes) for s in stages[1:3] if heads)
        self._qkv = nn.Linear(channels, 3 * width)
        self._map = nn.Conv2d(channels, width, 1, groups=math.gcd(_GROUPS, channels, width))
        extras = nn.ModuleList([self._heads, self._qkv, self._map]).to(processor())
        terms = [*base.affine_terms(student), *extras.parameters()]
        self._optimiser = torch.optim.SGD(terms, lr=_RATES[0], momentum=0.9)
        self.gate, self._calm_steps = 0.0, 0

    @property
    def rate(self) -> float:
        return _RATES[self._calm_steps >= _PATIENCE]

    def restart_schedule(self) -> None:
        self._calm_steps = 0

    def step(self, stages: Sequence[Tensor], view: View) -> None:
        logits, labels = self._student.classify(stages[-1]), view.logits.argmax(1)
        pooled = (stage.float().mean(dim=(2, 3)) for stage in stages[1:3])
        answers = [logits, *(head(row) for head, row in zip(self._heads, pooled, strict=False))]
        chosen = functional.one_hot(labels, logits.shape[1])
        target = (view.logits.softmax(1) + chosen) ** _EPSILON - chosen
        loss = torch.stack([base.cross_entropy(row, target) for row in answers]).mean()
        share = float(loss.detach()) / math.log(logits.shape[1])
        openness = min(max((_GATE_SHUT - share) / (_GATE_SHUT - _GATE_OPEN), 0), 1)
        self.gate += _GATE_RATE * (openness - self.gate)
        if self._align and self.gate:
            loss = loss + self.gate * self._alignment(stages[3].float(), view)
        self._optimiser.param_groups[0]["lr"] = self.rate
        base.descend(self._optimiser, loss)
        if self._calm_steps < _PATIENCE:
            calm = functional.cross_entropy(logits.detach(), labels) < _TAU_CE
            self._calm_steps = self._calm_steps + 1 if calm else 0

    def _alignment(self, stage: Tensor, view: View) -> Tensor:
        own = self._qkv(stage.flatten(2).mT).unflatten(-1, (3, view.qkv.shape[2], -1))
        pairs = zip(_relations(own.permute(0, 2, 3, 1, 4)), _relations(view.qkv), strict=True)
        attention, values = (functional.mse_loss(a, _resized(b, a)) for a, b in pairs)
        side, mapped = math.isqrt(view.tokens.shape[1]), self._map(stage)
        grid = functional.layer_norm(view.tokens, view.tokens.shape[-1:]).mT.unflatten(
            2, (side, -1)
        )
        features = functional.mse_loss(mapped, _resized(grid, mapped))
        return attention + _VALUE_WEIGHT * values + _FEATURE_WEIGHT * features


def _relations(qkv: Tensor) -> tuple[Tensor, Tensor]:
    """Between tokens. They have unit length (ours), or the teacher's scale would swamp all else."""
    queries, keys, values = functional.normalize(qkv, dim=-1).unbind(1)
    return queries @ keys.mT, values @ values.mT


def _resized(maps: Tensor, like: Tensor) -> Tensor:
    return functional.interpolate(maps, like.shape[-2:], mode="bilinear")
