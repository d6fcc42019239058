"""Turns a bundle and one set of parameters into the weights that its graphs leave open.

BN is folded into the convolutions, so an adapted serve graph is as fast as a frozen one.
"""

import numpy as np

from acclimate.formats.arrays import Array, Floats
from acclimate.formats.bundle import Bundle, ServeGraph
from acclimate.formats.network import EPSILON, INPUT, Parameters

PROBE_VECTORS = ("gamma", "beta", "prior_mean", "prior_variance", "weight")

# Seven bits: on x86 without VNNI, sums of two uint8 x int8 products saturate at 16 bits.
_WEIGHT_LEVELS = 63
_BIAS_LEVELS = 2**30
_BLOCK_ROWS = 64  # so that the temporaries stay in cache


def serve_weights(bundle: Bundle, parameters: Parameters, graph: ServeGraph) -> dict[str, Array]:
    gains = parameters.gamma / np.sqrt(parameters.variance + EPSILON)
    biases = parameters.beta - gains * parameters.mean
    recipe = bundle.header.recipe
    weights = _head(bundle, parameters)
    for conv, span in bundle.header.network.spans():
        weight, gain, bias = bundle.conv_weight(conv.name, parameters), gains[span], biases[span]
        if graph != "int8":
            dtype, folded = (
                "float16" if graph == "fp16" else "float32",
                weight * gain.reshape(-1, 1, 1, 1),
            )
            weights[f"{conv.name}/weight"] = folded.astype(dtype, copy=False)
            weights[f"{conv.name}/bias"] = bias.astype(dtype)
            if graph == "qdq" and conv.source != INPUT:
                weights[f"{conv.name}/scale"] = (
                    np.abs(folded).max(axis=(1, 2, 3)).clip(min=1e-12) / 127
                )
            continue
        if conv.source == INPUT:
            # The INT8 stem reads raw pixels, so that a dark frame is not rounded twice.
            weight = weight / (255 * np.array(recipe.deviation, np.float32))[:, None, None]
            bias = bias - gain * (weight.sum(axis=(2, 3)) @ (255 * np.array(recipe.mean)))
        step = 1.0 if conv.source == INPUT else bundle.header.activation_scales[conv.source]
        for part, array in _quantise(weight, gain, bias / step).items():
            weights[f"{conv.name}/{part}"] = array
    return weights


def probe_weights(bundle: Bundle, parameters: Parameters) -> dict[str, Array]:
    convs = bundle.header.network.convs
    weights = {f"{c.name}/weight": bundle.conv_weight(c.name, parameters) for c in convs}
    return weights | _head(bundle, parameters)


def probe_inputs(frames: Array, prior: Parameters, weight: Floats) -> dict[str, Array]:
    """Feeds that normalise each channel by `weight` of the batch and the rest of `prior`."""
    vectors = prior.gamma, prior.beta, prior.mean, prior.variance, weight.astype(np.float32)
    return {"image": frames, **dict(zip(PROBE_VECTORS, vectors, strict=True))}


def weight_file(name: str) -> str:
    """Where a graph says that a weight lies, for a parser that reads them from its folder."""
    return name.replace("/", ".") + ".bin"


def _head(bundle: Bundle, parameters: Parameters) -> dict[str, Array]:
    scale, weight = np.float32(parameters.logit_scale), bundle.tensors["weights/head"]
    return {
        "head/weight": (weight if scale == 1 else weight * scale)[:, :, None, None],
        "head/bias": bundle.tensors["weights/head_bias"] * scale,
    }


def _quantise(weight: Floats, gain: Floats, bias: Floats) -> dict[str, Array]:
    rows = weight.reshape(len(weight), -1)
    peak = np.maximum(rows.max(axis=1), -rows.min(axis=1)) * np.abs(gain)
    # A dead channel has no weights to speak of, but its bias must still fit in int32.
    scale = np.maximum(peak / _WEIGHT_LEVELS, np.abs(bias) / _BIAS_LEVELS).clip(min=1e-20)
    scale = scale.astype(np.float32)
    rounded, factors = np.empty(rows.shape, np.int8), (gain / scale)[:, None]
    for start in range(0, len(rows), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        levels = rows[block] * factors[block]
        if weight.shape[-1] > 1:
            # Carry each rounding error to the next tap. Neighbouring taps see similar inputs, so
            # the errors cancel, which wins back the eighth bit.
            totals = np.rint(levels.cumsum(axis=1, out=levels), out=levels)
            levels = np.diff(totals, axis=1, prepend=np.float32(0))
        rounded[block] = np.rint(levels, out=levels)
    return {
        "weight": rounded.reshape(weight.shape),
        "scale": scale,
        "bias": np.rint(bias / scale).astype(np.int32),
    }
