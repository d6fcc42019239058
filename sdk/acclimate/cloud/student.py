"""The student in PyTorch, rebuilt from a bundle's description."""

from contextlib import nullcontext

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from acclimate.cloud.compute import mixed_precision, normalised, processor
from acclimate.formats.arrays import Floats, Pixels
from acclimate.formats.bundle import Bundle
from acclimate.formats.network import EPSILON, INPUT, Add, Conv, Parameters, Pool

_BATCH = 16


class _Unit(nn.Module):
    """A convolution and its batch normalisation."""

    def __init__(self, conv: Conv, weight: Floats, parameters: Parameters, span: slice) -> None:
        super().__init__()
        self.conv = conv
        self.weight = nn.Parameter(torch.tensor(weight))
        self.norm = nn.BatchNorm2d(conv.shape[0], EPSILON, momentum=None)
        self.norm.weight.data = torch.tensor(parameters.gamma[span])
        self.norm.bias.data = torch.tensor(parameters.beta[span])
        self.norm.running_mean = torch.tensor(parameters.mean[span])
        self.norm.running_var = torch.tensor(parameters.variance[span])

    def forward(self, value: Tensor) -> Tensor:
        conv = self.conv
        geometry = conv.stride, conv.padding, conv.dilation, conv.groups
        result: Tensor = self.norm(functional.conv2d(value, self.weight, None, *geometry))
        return result


class Student(nn.Module):
    """Starts frozen, with fixed statistics. Takes uint8 RGB frames of any size."""

    def __init__(self, bundle: Bundle, parameters: Parameters, *, exact: bool = False) -> None:
        """With `exact` it computes in float32, even where bfloat16 is faster."""
        super().__init__()
        self._bundle, self._precision = bundle, nullcontext if exact else mixed_precision
        self.units = {
            conv.name: _Unit(conv, bundle.conv_weight(conv.name, parameters), parameters, span)
            for conv, span in bundle.header.network.spans()
        }
        self._registered = nn.ModuleList(self.units.values())
        self.head = nn.Parameter(torch.tensor(bundle.tensors["weights/head"]))
        self.head_bias = nn.Parameter(torch.tensor(bundle.tensors["weights/head_bias"]))
        self.requires_grad_(False).eval()
        self.to(processor(), memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, frames: Pixels) -> Tensor:
        return self.classify(self.stages(frames)[-1])

    def classify(self, last_stage: Tensor) -> Tensor:
        return functional.linear(last_stage.float().mean(dim=(2, 3)), self.head, self.head_bias)

    def with_features(self, frames: Pixels) -> tuple[Tensor, Tensor]:
        """Logits, and the pooled features behind them."""
        last = self.stages(frames)[-1]
        return self.classify(last), last.float().mean(dim=(2, 3))

    def stages(self, frames: Pixels) -> list[Tensor]:
        """Each stage's output, from the stem on."""
        recipe, stage, outputs = self._bundle.header.recipe, 0, {}
        values = {INPUT: normalised(frames, recipe.mean, recipe.deviation)}
        with self._precision():
            for layer in self._bundle.header.network.layers:
                value = values[layer.source]
                if isinstance(layer, Pool):
                    values[layer.name] = outputs[stage] = _pool(layer, value)
                    continue
                if isinstance(layer, Add):
                    value = value + values[layer.other]
                else:
                    value, stage = self.units[layer.name](value), max(stage, layer.stage)
                values[layer.name] = outputs[stage] = value.relu_() if layer.relu else value
        return list(outputs.values())

    @torch.no_grad()
    def logits(self, frames: Pixels) -> Floats:
        chunks = np.array_split(frames, -(-len(frames) // _BATCH))
        return torch.cat([self(chunk) for chunk in chunks]).cpu().numpy()

    def use_batch_statistics(self, depth: int) -> None:
        """In the first `depth` stages, from now on. They also average the batches they see."""
        for unit in self.units.values():
            if unit.conv.stage < depth:
                unit.norm.train().reset_running_stats()

    def snapshot(self) -> Parameters:
        def flat(name: str) -> Floats:
            parts = [getattr(unit.norm, name) for unit in self.units.values()]
            return torch.cat(parts).detach().cpu().numpy()

        deltas = {
            name: unit.weight.detach().cpu().numpy() - self._bundle.tensors[f"weights/conv/{name}"]
            for name, unit in self.units.items()
        }
        vectors = flat("weight"), flat("bias"), flat("running_mean"), flat("running_var")
        return Parameters(*vectors, {name: delta for name, delta in deltas.items() if delta.any()})


def cells(maps: Tensor) -> Tensor:
    """A stage's output, shaped (frames, cells, channels), less its mean."""
    values = maps.float().flatten(2).mT
    return values - values.mean(dim=(0, 1))


def _pool(pool: Pool, value: Tensor) -> Tensor:
    window = pool.kernel, pool.stride, pool.padding
    if pool.mode == "max":
        return functional.max_pool2d(value, *window, ceil_mode=pool.ceil_mode)
    return functional.avg_pool2d(value, *window, pool.ceil_mode, pool.count_padding)
