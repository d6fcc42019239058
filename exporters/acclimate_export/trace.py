"""Reads a PyTorch module into a `Network` and its weights, or says why it cannot be done."""

import math
import operator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from msgspec.structs import replace
from torch import fx, nn
from torch.fx.passes.shape_prop import ShapeProp

from acclimate.errors import ExportError
from acclimate.formats.arrays import Array
from acclimate.formats.network import EPSILON, INPUT, STAGES, Add, Conv, Layer, Network, Pool

_RELUS = (torch.relu, torch.relu_, nn.functional.relu, "relu", "relu_")
_SUMS = (operator.add, operator.iadd, torch.add, "add", "add_")
_RESHAPES = (torch.flatten, "flatten", "view", "reshape", "squeeze", "size")


@dataclass(frozen=True)
class Traced:
    network: Network
    weights: dict[str, Array]
    norms: list[str]
    """The module's BN layers, in the order of the network's convolutions."""


def trace(module: nn.Module, size: int) -> Traced:
    try:
        graph = fx.symbolic_trace(module)
        with torch.no_grad():
            ShapeProp(graph).propagate(torch.zeros(1, 3, size, size))
    except Exception as error:  # tracing runs the model's own code
        raise ExportError(f"cannot follow the model's forward pass: {error}") from error
    reader = _Reader(graph, size)
    for node in graph.graph.nodes:
        reader.read(node)
    return reader.finish()


def _refusal(what: str) -> ExportError:
    return ExportError(
        f"the model has {what}. Acclimate exports networks of convolutions with batch "
        "normalisation, ReLU, pooling and residual sums under one linear head, such as ResNets"
    )


def _square(value: Any) -> int:
    sides = set(value) if isinstance(value, tuple | list) else {value}
    if len(sides) != 1 or not isinstance(side := sides.pop(), int):
        raise _refusal(f"a kernel, stride or padding of {value!r}, which is not one number")
    return side


def _array(tensor: torch.Tensor) -> Array:
    return tensor.detach().float().cpu().numpy().copy()


@dataclass
class _Reader:
    graph: fx.GraphModule
    size: int
    layers: dict[str, Layer] = field(default_factory=dict)
    producer: dict[fx.Node, str] = field(default_factory=dict)
    unshared: set[fx.Node] = field(default_factory=set)
    """Nodes whose value has had no reader but the next node, so that it can absorb a ReLU."""
    weights: dict[str, Array] = field(default_factory=dict)
    norms: dict[str, str] = field(default_factory=dict)
    vectors: list[Array] = field(default_factory=list)
    pooled: bool = False

    def read(self, node: fx.Node) -> None:
        module = self._module(node)
        if node.op == "placeholder":
            self.producer[node] = INPUT
            return
        if not node.all_input_nodes:
            raise _refusal(f"a free parameter, {node.target}")
        first = node.all_input_nodes[0]
        source = self.producer[first]
        self.producer[node] = source
        if len(node.users) == 1 and first in self.unshared:
            self.unshared.add(node)
        if node.op == "output" or isinstance(module, nn.Identity | nn.Dropout):
            return
        if self.pooled:
            self._read_head(node, module)
        elif isinstance(module, nn.Conv2d):
            self._add(node, self._conv(node, module, source))
        elif isinstance(module, nn.BatchNorm2d) and isinstance(self._module(first), nn.Conv2d):
            self._read_norm(node, module, source, self._module(first))
        elif isinstance(module, nn.ReLU) or node.target in _RELUS:
            layer = self.layers.get(source)
            if not isinstance(layer, Conv | Add) or first not in self.unshared:
                raise _refusal("a ReLU that follows neither a convolution nor a sum")
            self.layers[source] = replace(layer, relu=True)
        elif node.target in _SUMS and len(node.all_input_nodes) == 2:
            self._add(node, Add(node.name, source, self.producer[node.all_input_nodes[1]]))
        elif isinstance(module, nn.MaxPool2d | nn.AvgPool2d):
            self._add(node, _pool(node.name, source, module))
        elif isinstance(module, nn.AdaptiveAvgPool2d) and module.output_size in (1, (1, 1)):
            self.pooled = True
        else:
            raise self._unsupported(node, module)

    def finish(self) -> Traced:
        convs = [name for name, layer in self.layers.items() if isinstance(layer, Conv)]
        if "weights/head" not in self.weights:
            raise _refusal("no global average pooling followed by a linear head")
        if not convs or list(self.norms) != convs:
            raise _refusal("a convolution without batch normalisation")
        vectors = np.concatenate(self.vectors, axis=1)
        for key, vector in zip(("gamma", "beta", "mean", "variance"), vectors, strict=True):
            self.weights[f"weights/{key}"] = vector
        network = Network(tuple(self.layers.values()), self.weights["weights/head"].shape[1])
        return Traced(network, self.weights, list(self.norms.values()))

    def _module(self, node: fx.Node) -> Any:
        return self.graph.get_submodule(str(node.target)) if node.op == "call_module" else None

    def _add(self, node: fx.Node, layer: Layer) -> None:
        self.layers[layer.name] = layer
        self.producer[node] = layer.name
        if len(node.users) == 1:
            self.unshared.add(node)

    def _conv(self, node: fx.Node, conv: nn.Conv2d, source: str) -> Conv:
        _square(conv.kernel_size)
        weight = self.weights[f"weights/conv/{node.name}"] = _array(conv.weight)
        halvings = round(math.log2(self.size / node.meta["tensor_meta"].shape[-1]))
        return Conv(
            node.name,
            source,
            weight.shape,
            _square(conv.stride),
            _square(conv.padding),
            _square(conv.dilation),
            conv.groups,
            stage=min(max(halvings - 1, 0), STAGES - 1),
        )

    def _read_norm(self, node: fx.Node, norm: Any, source: str, conv: Any) -> None:
        if not norm.affine or not norm.track_running_stats:
            raise _refusal("batch normalisation without affine terms or running statistics")
        mean = norm.running_mean if conv.bias is None else norm.running_mean - conv.bias
        variance = (norm.running_var + (norm.eps - EPSILON)).clamp(min=0)
        self.vectors.append(np.stack([_array(t) for t in (norm.weight, norm.bias, mean, variance)]))
        self.norms[source] = str(node.target)

    def _read_head(self, node: fx.Node, module: Any) -> None:
        if isinstance(module, nn.Linear) and "weights/head" not in self.weights:
            bias = torch.zeros(module.out_features) if module.bias is None else module.bias
            self.weights["weights/head"] = _array(module.weight)
            self.weights["weights/head_bias"] = _array(bias)
        elif not isinstance(module, nn.Flatten) and node.target not in _RESHAPES:
            raise self._unsupported(node, module)

    def _unsupported(self, node: fx.Node, module: Any) -> ExportError:
        kind = type(module) if module is not None else node.target
        return _refusal(f"an unsupported {getattr(kind, '__name__', kind)} at {node.name}")


def _pool(name: str, source: str, pool: nn.MaxPool2d | nn.AvgPool2d) -> Pool:
    return Pool(
        name,
        source,
        "max" if isinstance(pool, nn.MaxPool2d) else "average",
        _square(pool.kernel_size),
        _square(pool.stride),
        _square(pool.padding),
        pool.ceil_mode,
        getattr(pool, "count_include_pad", False),
    )
