"""Batch normalisation whose statistics move slowly, and only on the batches that it trains on."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from acclimate.cloud.student import Student


class _Moments(torch.autograd.Function):
    """Each channel's mean and variance. `var_mean` takes a third of a CPU step for the same."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor) -> tuple[Tensor, Tensor]:
        mean, variance = torch.batch_norm_update_stats(maps, None, None, 0)
        ctx.save_for_backward(maps, mean)
        return mean, variance

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        maps, mean = ctx.saved_tensors
        by_mean, by_variance = (gradient / maps[:, 0].numel() for gradient in gradients)
        return _affine(maps, 2 * by_variance, by_mean - 2 * by_variance * mean)


def _affine(maps: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
    """In one pass over the maps, each way."""
    zeros = torch.zeros_like(gain)
    return functional.batch_norm(maps, zeros, zeros, gain, shift, eps=1)


class MovingNorm(nn.BatchNorm2d):
    """RoTTA's robust BN, or with `renormalise` CEMA's, whose gradients are the batch's own."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, norm: nn.BatchNorm2d, rate: float, *, renormalise: bool) -> None:
        super().__init__(norm.num_features, norm.eps, device=norm.weight.device)
        self.load_state_dict(norm.state_dict())
        self.rate, self._renormalise = rate, renormalise
        self._source = self.running_mean.clone(), self.running_var.clone()
        self.requires_grad_(False).eval()

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        seen_mean, seen_variance = _Moments.apply(input.float())
        mean = self.running_mean.lerp(seen_mean, self.rate)
        variance = self.running_var.lerp(seen_variance, self.rate)
        self.running_mean, self.running_var = mean.detach(), variance.detach()
        scale = (variance + self.eps).rsqrt()
        offset = -mean * scale
        if self._renormalise:
            own = (seen_variance + self.eps).rsqrt()
            scale = own * (scale / own).detach()
            offset = ((seen_mean - mean) * scale).detach() - seen_mean * scale
        return _affine(input, scale * self.weight, offset * self.weight + self.bias)

    def pull_towards_source(self, share: float) -> None:
        self.running_mean = self.running_mean.lerp(self._source[0], share)
        self.running_var = self.running_var.sqrt().lerp(self._source[1].sqrt(), share).square()


def use_moving_norms(
    student: Student, rate: float, *, renormalise: bool = False
) -> list[MovingNorm]:
    norms = []
    for unit in student.units.values():
        unit.norm = MovingNorm(unit.norm, rate, renormalise=renormalise)
        norms.append(unit.norm)
    return norms
