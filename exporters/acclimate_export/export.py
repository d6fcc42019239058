"""Puts a bundle together and decides whether INT8 may serve it."""

import copy
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np
from msgspec.structs import replace
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import nn

from acclimate.errors import ExportError
from acclimate.formats.arrays import Array, Pixels, softmax
from acclimate.formats.bundle import SERVE_GRAPHS, Bundle, Header, Precision, model_id
from acclimate.formats.descriptor import Whitening, describe
from acclimate.formats.folders import list_images, read_sample
from acclimate_export import calibrate, graphs
from acclimate_export.classes import Classes, wrong_count
from acclimate_export.load import Model, make_recipe, plain_module
from acclimate_export.trace import trace
from acclimate_export.verify import Check, serve_logits, verify

MIN_REFERENCE = 16
MAX_REFERENCE = 256
"""More images than this add time and nothing else."""
MAX_INT8_COST = 0.01
_MAX_FLOAT_ERROR = 0.01
_CALIBRATION_FRAMES = 64


@dataclass(frozen=True)
class Export:
    bundle: Bundle
    checks: list[Check]
    int8_cost: float
    """The accuracy that INT8 is expected to lose on the reference images, from 0 to 1."""


def export_module(
    module: nn.Module,
    classes: Sequence[str],
    reference: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    size: int = 224,
    crop: float = 0.875,
    interpolation: str = "bilinear",
    mean: Sequence[float] = IMAGENET_DEFAULT_MEAN,
    deviation: Sequence[float] = IMAGENET_DEFAULT_STD,
    precision: Precision | None = None,
) -> Export:
    """Write a live module to the bundle `out`. The module is not changed.

    It takes normalised NCHW batches, and returns logits in the order of `classes`. `reference` is
    a folder of home images. The defaults match torchvision's Resize(256) and CenterCrop(224).
    """
    if precision not in (None, *get_args(Precision)):
        raise ExportError(f"the precision is {precision!r}: give int8, fp16, fp32 or None")
    settings = {"size": size, "crop": crop, "interpolation": interpolation}
    recipe = make_recipe(settings | {"mean": tuple(mean), "deviation": tuple(deviation)})
    names = Classes.of([str(name) for name in classes])
    model = Model(type(module).__name__, plain_module(module), recipe, names)
    frames = read_sample(list_images(Path(reference)), recipe, MAX_REFERENCE)
    result = export_model(model, frames, precision)
    result.bundle.save(Path(out))
    return result


def export_model(model: Model, reference: Pixels, precision: Precision | None = None) -> Export:
    """Build and check a bundle.

    `reference` holds frames of the home condition, prepared by the model's recipe. Without a
    `precision`, a GPU serves FP16, and a CPU INT8 unless that costs over a point of accuracy.
    """
    if len(reference) < MIN_REFERENCE:
        raise ExportError(
            f"there are {len(reference)} reference images and at least {MIN_REFERENCE} are "
            f"needed: give about {MAX_REFERENCE} varied images on which the model works well"
        )
    module = copy.deepcopy(model.module).float().cpu().eval()
    traced = trace(module, model.recipe.size)
    network, recipe, classes = traced.network, model.recipe, len(model.classes.names)
    if (outputs := len(traced.weights["weights/head"])) != classes:
        raise wrong_count(model.classes.names, outputs)
    if classes < 2:
        raise ExportError("the model has one output: train it with one output for each class")
    whitening = Whitening.fit(np.stack([describe(frame).descriptor for frame in reference]))
    header = Header(
        model_id(traced.weights, model.classes.ids, recipe),
        model.name,
        model.classes.names,
        model.classes.ids,
        model.classes.descriptions,
        recipe,
        network,
        precision="fp32",
        gpu_precision=precision or "fp16",
        activation_scales={},
        content_shift=(),
        low_confidence=0,
    )
    probe = partial(graphs.probe_graph, network, recipe, classes)
    tensors = traced.weights | {
        "descriptor/home": whitening.home,
        "descriptor/whitening": whitening.matrix,
        "graph/fp32": _tensor(graphs.float_graph(network, recipe, classes)),
        "graph/fp16": _tensor(graphs.float_graph(network, recipe, classes, half=True)),
        "graph/probe": _tensor(probe(weights_as_inputs=True)),
        "graph/probe-trt": _tensor(probe(weights_as_inputs=False)),
        "check/input": _test_card(recipe.size),
    }
    draft = Bundle(header, tensors)
    sample = np.random.default_rng(0).permutation(reference)[:_CALIBRATION_FRAMES]
    grids = calibrate.activation_grids(draft, sample)
    tensors["graph/int8"] = _tensor(graphs.int8_graph(network, recipe, classes, grids))
    tensors["graph/qdq"] = _tensor(graphs.qdq_graph(network, recipe, classes, grids))
    header = replace(
        header,
        activation_scales={name: grid.scale for name, grid in grids.items()},
        content_shift=calibrate.content_shift(draft, sample),
    )
    draft = Bundle(header, tensors)

    checks = verify(draft, module, traced.norms, reference)
    for check in checks:
        if check.graph not in ("int8", "qdq") and not check.error <= _MAX_FLOAT_ERROR:
            raise ExportError(
                f"the {check.graph} graph differs from PyTorch by {check.error:.1%} in the "
                f"{check.state} state, so this network cannot be exported faithfully"
            )
    cost = next(c.cost for c in checks if (c.graph, c.state) == ("int8", "source"))
    if precision == "int8" or (precision is None and cost <= MAX_INT8_COST):
        header = replace(header, precision="int8")
    confidences = softmax(serve_logits(draft, draft.source, header.precision, reference)).max(
        axis=1
    )
    header = replace(header, low_confidence=float(np.quantile(confidences, 0.1)))
    card = tensors["check/input"][None]
    for graph in SERVE_GRAPHS:
        tensors[f"check/{graph}"] = serve_logits(draft, draft.source, graph, card)[0]
    return Export(Bundle(header, tensors), checks, cost)


def _tensor(graph: bytes) -> Array:
    return np.frombuffer(graph, np.uint8)


def _test_card(size: int) -> Pixels:
    """Coloured rings for the self-check, since a bundle holds no photos."""
    y, x = np.mgrid[:size, :size] / size
    phase = 60 * ((x - 0.4) ** 2 + (y - 0.55) ** 2)
    rings = 128 + 90 * np.sin(phase[..., None] * [1, 1.3, 1.7])
    return np.asarray(rings, np.uint8)
