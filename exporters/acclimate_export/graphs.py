"""Writes the serve graphs and the probe graph from a network's description.

Each takes uint8 RGB frames, NHWC, as `image`. `formats.fold` names and computes their weights.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from acclimate.formats.fold import PROBE_VECTORS
from acclimate.formats.network import EPSILON, INPUT, Add, Conv, Network, Pool
from acclimate.formats.preprocess import Recipe
from acclimate_export.builder import Builder


class Grid(NamedTuple):
    """The uint8 encoding of one layer's output."""

    scale: float
    zero: int

    @property
    def signed_scale(self) -> float:
        """The step of the symmetric int8 grid that covers the same range."""
        return self.scale * max(self.zero, 255 - self.zero) / 127


def float_graph(
    network: Network, recipe: Recipe, classes: int, *, half: bool = False, taps: bool = False
) -> bytes:
    """The FP32 or FP16 serve graph. With `taps`, every layer's output follows the usual two."""
    graph = Builder("serve")

    def folded(conv: Conv, value: str) -> str:
        weights = _folded_weights(graph, conv, "float16" if half else "float32")
        return graph.node("Conv", value, *weights, **_geometry(conv))

    def cast(value: str, to: int) -> str:
        return graph.node("Cast", value, to=to) if half else value

    image = cast(_normalised(graph, recipe, 1), TensorProto.FLOAT16)
    values = _float_layers(graph, network, image, folded)
    _head(graph, cast(values[network.layers[-1].name], TensorProto.FLOAT), network, classes)
    for layer in network.layers if taps else ():
        graph.output(f"tap/{layer.name}", values[layer.name])
    return graph.finish()


def qdq_graph(network: Network, recipe: Recipe, classes: int, grids: Mapping[str, Grid]) -> bytes:
    """TensorRT's INT8 serve graph: float weights and biases, with signed Q/DQ pairs.

    The stem stays float, so that a dark frame is not rounded twice. A convolution that only feeds
    a sum is not rounded either, which lets TensorRT fuse the two.
    """
    graph = Builder("serve")
    fused = {layer.source for layer in network.layers if isinstance(layer, Add)}
    fused &= {conv.name for conv in network.convs if not conv.relu}
    fused -= {layer.source for layer in network.layers if not isinstance(layer, Add)}

    def rounded(value: str, scale: str, shape: tuple[int, ...], **axis: int) -> str:
        grid = scale, graph.constant(np.zeros(shape), "int8")
        levels = graph.node("QuantizeLinear", value, *grid, **axis)
        return graph.node("DequantizeLinear", levels, *grid, **axis)

    def folded(conv: Conv, value: str) -> str:
        weight, bias = _folded_weights(graph, conv, "float32")
        if conv.source != INPUT:
            scale = graph.weight(f"{conv.name}/scale", "float32", conv.shape[:1])
            weight = rounded(weight, scale, conv.shape[:1], axis=0)
        return graph.node("Conv", value, weight, bias, **_geometry(conv))

    def output(name: str, value: str) -> str:
        if name in fused:
            return value
        return rounded(value, graph.constant(grids[name].signed_scale, "float32"), ())

    values = _float_layers(graph, network, _normalised(graph, recipe, 1), folded, output)
    _head(graph, values[network.layers[-1].name], network, classes)
    return graph.finish()


def probe_graph(
    network: Network, recipe: Recipe, classes: int, *, weights_as_inputs: bool
) -> bytes:
    """The float network with a hook at each BN layer, built from ordinary operators.

    A hook measures the batch and normalises by its mixture with a prior, in the proportion
    `weight`. Besides logits and features, the graph returns the batch's `mean` and `variance`.
    """
    graph = Builder("probe", weights_as_inputs=weights_as_inputs)
    inputs = [graph.input(name, "float32", [network.channels]) for name in PROBE_VECTORS]
    spans = {conv.name: span for conv, span in network.spans()}
    means, variances = [], []
    node = graph.node

    def average(value: str) -> str:
        return node("ReduceMean", node("GlobalAveragePool", value), axes=[0, 2, 3], keepdims=0)

    def hooked(conv: Conv, value: str) -> str:
        kernel = graph.weight(f"{conv.name}/weight", "float32", conv.shape)
        value = node("Conv", value, kernel, **_geometry(conv))
        span = spans[conv.name]
        ends = graph.constant([span.start], "int64"), graph.constant([span.stop], "int64")
        gamma, beta, prior_mean, prior_variance, weight = (node("Slice", v, *ends) for v in inputs)
        mean = average(value)
        square = average(node("Mul", value, value))
        variance = node("Relu", node("Sub", square, node("Mul", mean, mean)))
        means.append(mean)
        variances.append(variance)
        gap = node("Sub", mean, prior_mean)
        move = node("Mul", weight, gap)
        between = node("Mul", gap, node("Sub", gap, move))
        growth = node("Mul", weight, node("Add", node("Sub", variance, prior_variance), between))
        mixed = node("Add", prior_mean, move), node("Add", prior_variance, growth)
        return node("BatchNormalization", value, gamma, beta, *mixed, epsilon=EPSILON)

    values = _float_layers(graph, network, _normalised(graph, recipe, "frames"), hooked)
    _head(graph, values[network.layers[-1].name], network, classes, "frames")
    graph.output("mean", node("Concat", *means, axis=0), [network.channels])
    graph.output("variance", node("Concat", *variances, axis=0), [network.channels])
    return graph.finish()


def int8_graph(network: Network, recipe: Recipe, classes: int, grids: Mapping[str, Grid]) -> bytes:
    """The CPU's INT8 serve graph, for one frame. A grid that starts at zero is its own ReLU."""
    graph = Builder("serve")
    encodings = {
        name: (graph.constant(grid.scale, "float32"), graph.constant(grid.zero, "uint8"))
        for name, grid in {INPUT: Grid(1, 0), **grids}.items()
    }
    values = {INPUT: _padded_pixels(graph, recipe, network.convs[0].padding)}
    for layer in network.layers:
        given, wanted = (values[layer.source], *encodings[layer.source]), encodings[layer.name]
        if isinstance(layer, Conv):
            weights = (
                graph.weight(f"{layer.name}/weight", "int8", layer.shape),
                graph.weight(f"{layer.name}/scale", "float32", layer.shape[:1]),
                graph.constant(0, "int8"),
            )
            bias = graph.weight(f"{layer.name}/bias", "int32", layer.shape[:1])
            geometry = _geometry(layer) | ({"pads": [0] * 4} if layer.source == INPUT else {})
            value = graph.node("QLinearConv", *given, *weights, *wanted, bias, **geometry)
        elif isinstance(layer, Add):
            other = values[layer.other], *encodings[layer.other]
            value = graph.node("QLinearAdd", *given, *other, *wanted, domain="com.microsoft")
        elif layer.mode == "max":
            value = _pool(graph, layer, given[0])
        else:
            pooled = _pool(graph, layer, graph.node("DequantizeLinear", *given))
            value = graph.node("QuantizeLinear", pooled, *wanted)
        values[layer.name] = value
    last = network.layers[-1].name
    _head(graph, graph.node("DequantizeLinear", values[last], *encodings[last]), network, classes)
    return graph.finish()


def _padded_pixels(graph: Builder, recipe: Recipe, margin: int) -> str:
    """Raw pixels in a border of the mean colour, which is what zero padding amounts to."""
    size = recipe.size
    value = graph.input("image", "uint8", [1, size, size, 3])
    colour = np.rint(255 * np.array(recipe.mean)).clip(0, 255)
    borders = {2: (1, size, margin, 3), 1: (1, margin, size + 2 * margin, 3)}
    for axis, shape in borders.items() if margin else ():
        border = graph.constant(np.broadcast_to(colour, shape), "uint8")
        value = graph.node("Concat", border, value, border, axis=axis)
    return graph.node("Transpose", value, perm=[0, 3, 1, 2])


def _normalised(graph: Builder, recipe: Recipe, frames: int | str) -> str:
    value = graph.input("image", "uint8", [frames, recipe.size, recipe.size, 3])
    value = graph.node("Cast", value, to=TensorProto.FLOAT)
    value = graph.node("Transpose", value, perm=[0, 3, 1, 2])
    mean, deviation = (255 * np.reshape(v, (1, 3, 1, 1)) for v in (recipe.mean, recipe.deviation))
    value = graph.node("Sub", value, graph.constant(mean, "float32"))
    return graph.node("Mul", value, graph.constant(1 / deviation, "float32"))


def _folded_weights(graph: Builder, conv: Conv, dtype: str) -> tuple[str, str]:
    weight = graph.weight(f"{conv.name}/weight", dtype, conv.shape)
    return weight, graph.weight(f"{conv.name}/bias", dtype, conv.shape[:1])


def _float_layers(
    graph: Builder,
    network: Network,
    image: str,
    convolve: Callable[[Conv, str], str],
    output: Callable[[str, str], str] = lambda _, value: value,
) -> dict[str, str]:
    """`output` takes a layer's name and value, and gives the value that later layers read."""
    values = {INPUT: image}
    for layer in network.layers:
        if isinstance(layer, Pool):
            value = _pool(graph, layer, values[layer.source])
        elif isinstance(layer, Conv):
            value = convolve(layer, values[layer.source])
        else:
            value = graph.node("Add", values[layer.source], values[layer.other])
        if not isinstance(layer, Pool) and layer.relu:
            value = graph.node("Relu", value)
        values[layer.name] = output(layer.name, value)
    return values


def _geometry(conv: Conv) -> dict[str, Any]:
    return {
        "kernel_shape": conv.shape[2:],
        "strides": [conv.stride] * 2,
        "pads": [conv.padding] * 4,
        "dilations": [conv.dilation] * 2,
        "group": conv.groups,
    }


def _pool(graph: Builder, pool: Pool, value: str) -> str:
    window: dict[str, Any] = {
        "kernel_shape": [pool.kernel] * 2,
        "strides": [pool.stride] * 2,
        "pads": [pool.padding] * 4,
        "ceil_mode": int(pool.ceil_mode),
    }
    if pool.mode == "max":
        return graph.node("MaxPool", value, **window)
    return graph.node("AveragePool", value, count_include_pad=int(pool.count_padding), **window)


def _head(
    graph: Builder, value: str, network: Network, classes: int, frames: int | str = 1
) -> None:
    """A 1x1 convolution, since a refittable engine of TensorRT 11.3 may lose a Gemm's bias."""
    features = graph.node("GlobalAveragePool", value)
    weight = graph.weight("head/weight", "float32", (classes, network.features, 1, 1))
    bias = graph.weight("head/bias", "float32", (classes,))
    logits = graph.node("Conv", features, weight, bias, kernel_shape=[1, 1])
    graph.output("logits", graph.node("Flatten", logits), [frames, classes])
    graph.output("features", graph.node("Flatten", features), [frames, network.features])
