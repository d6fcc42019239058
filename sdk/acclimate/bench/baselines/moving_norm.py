"""Batch normalisation whose statistics move slowly, and only on the batches that it trains on."""

import torch
from torch import Tensor, nn

from acclimate.cloud.student import Student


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
        seen_variance, seen_mean = torch.var_mean(input.float(), dim=(0, 2, 3), correction=0)
        mean = self.running_mean.lerp(seen_mean, self.rate)
        variance = self.running_var.lerp(seen_variance, self.rate)
        self.running_mean, self.running_var = mean.detach(), variance.detach()
        scale = (variance + self.eps).rsqrt()
        offset = -mean * scale
        if self._renormalise:
            own = (seen_variance + self.eps).rsqrt()
            scale = own * (scale / own).detach()
            offset = ((seen_mean - mean) * scale).detach() - seen_mean * scale
        terms = torch.stack([offset * self.weight + self.bias, scale * self.weight])
        shift, gain = terms.to(input.dtype)[:, :, None, None]
        return torch.addcmul(shift, input, gain)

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
