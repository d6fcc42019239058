"""Muon (Jordan et al., 2024) for convolutions: momentum, with its singular values evened out.

PyTorch's own takes matrices only, and both it and timm's work in bfloat16, which many CPUs lack.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

_MOMENTUM = 0.9
_ITERATIONS, _COEFFICIENTS = 5, (3.4445, -4.775, 2.0315)  # of the Newton-Schulz polynomial


class Muon:
    """`rate` is the size of a full step, relative to the weight's own."""

    def __init__(self, weights: Sequence[Tensor], rate: float) -> None:
        self._state = [(w, rate * size(w), torch.zeros_like(w)) for w in weights]
        for weight in weights:
            weight.requires_grad_()

    @torch.no_grad()
    def step(self, share: float) -> None:
        """Take that share of a full step, and clear the gradients."""
        for weight, rate, momentum in self._state:
            assert weight.grad is not None
            momentum.lerp_(weight.grad, 1 - _MOMENTUM)
            direction = _evened(weight.grad.lerp(momentum, _MOMENTUM).flatten(1))
            weight.sub_(direction.reshape(weight.shape), alpha=share * rate)
            weight.grad = None


def size(values: Tensor) -> float:
    return float(values.detach().square().mean().sqrt())


def _evened(matrix: Tensor) -> Tensor:
    """With singular values about equal, and a `size` of 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return _evened(matrix.T).T
    a, b, c = _COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-20)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = a * matrix + (b * gram + c * gram @ gram) @ matrix
    return matrix / (matrix.square().mean().sqrt() + 1e-9)  # `size` would wait for a GPU
