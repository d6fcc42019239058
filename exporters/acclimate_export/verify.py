"""Checks each graph against the PyTorch module that it came from."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import nn

from acclimate.formats.arrays import Array, Floats, Pixels, softmax
from acclimate.formats.bundle import SERVE_GRAPHS, Bundle, ServeGraph
from acclimate.formats.fold import probe_inputs, probe_weights, serve_weights
from acclimate.formats.network import Parameters
from acclimate.formats.preprocess import Recipe
from acclimate_export.builder import open_session

_BATCH = 16
_FRAMES: dict[ServeGraph, int | None] = {"int8": None, "qdq": 64, "fp16": 16, "fp32": 16}


@dataclass(frozen=True)
class Check:
    graph: str
    state: str
    frames: int
    agreement: float
    """The share of frames with PyTorch's top class."""
    error: float
    """The logits' distance from PyTorch's, relative to their size."""
    cost: float
    """The accuracy lost, from 0 to 1, if PyTorch's probabilities are the truth."""

    @classmethod
    def of(cls, graph: str, state: str, logits: Floats, expected: Floats) -> "Check":
        chosen, truth = logits.argmax(axis=1), softmax(expected)
        return cls(
            graph,
            state,
            len(logits),
            agreement=float((chosen == expected.argmax(axis=1)).mean()),
            error=float(np.linalg.norm(logits - expected) / np.linalg.norm(expected)),
            cost=float((truth.max(axis=1) - truth[np.arange(len(truth)), chosen]).mean()),
        )


def verify(bundle: Bundle, module: nn.Module, norms: list[str], frames: Pixels) -> list[Check]:
    """Compare all graphs in the source state, and in one adapted to a dim, noisy view."""
    expected = torch_logits(module, frames, bundle.header.recipe)
    few, channels = frames[:_BATCH], bundle.header.network.channels
    feeds = probe_inputs(few, bundle.source, np.zeros(channels))
    checks = _probe_checks(bundle, "source", feeds, expected[:_BATCH])[0]
    checks += _serve_checks(bundle, bundle.source, "source", frames, expected)

    rng = np.random.default_rng(0)
    dim = (0.5 * frames[:32] + rng.normal(0, 5, frames[:32].shape)).clip(0, 255).astype(np.uint8)
    gamma = bundle.source.gamma * rng.uniform(0.95, 1.05, channels).astype(np.float32)
    start = replace(bundle.source, gamma=gamma)
    expected = _batch_statistics_logits(bundle, module, norms, gamma, dim)
    feeds = probe_inputs(dim, start, np.ones(channels))
    probed, mean, variance = _probe_checks(bundle, "adapted", feeds, expected)
    adapted = replace(start, mean=mean, variance=variance)
    return checks + probed + _serve_checks(bundle, adapted, "adapted", dim, expected)


def serve_logits(
    bundle: Bundle, parameters: Parameters, graph: ServeGraph, frames: Pixels
) -> Floats:
    session = open_session(bundle.graph(graph), serve_weights(bundle, parameters, graph))
    return np.concatenate([session.run(["logits"], {"image": frame[None]})[0] for frame in frames])


def _probe_checks(
    bundle: Bundle, state: str, feeds: dict[str, Array], expected: Floats
) -> tuple[list[Check], Floats, Floats]:
    """Also returns the means and variances that were measured."""
    weights = probe_weights(bundle, bundle.source)
    logits, _, mean, variance = open_session(bundle.graph("probe"), {}).run(None, feeds | weights)
    other = open_session(bundle.graph("probe-trt"), weights).run(["logits"], feeds)[0]
    checks = (
        Check.of("probe", state, logits, expected),
        Check.of("probe-trt", state, other, expected),
    )
    return list(checks), mean, variance


def _serve_checks(
    bundle: Bundle, parameters: Parameters, state: str, frames: Pixels, expected: Floats
) -> list[Check]:
    checks = []
    for graph in SERVE_GRAPHS:
        count = _FRAMES[graph]
        logits = serve_logits(bundle, parameters, graph, frames[:count])
        checks.append(Check.of(graph, state, logits, expected[:count]))
    return checks


def _batch_statistics_logits(
    bundle: Bundle, module: nn.Module, norms: list[str], gamma: Floats, frames: Pixels
) -> Floats:
    module = copy.deepcopy(module)
    for name, (_, span) in zip(norms, bundle.header.network.spans(), strict=True):
        norm: Any = module.get_submodule(name).train()
        norm.weight.data = torch.from_numpy(gamma[span])
    return torch_logits(module, frames, bundle.header.recipe, batch=len(frames))


@torch.no_grad()
def torch_logits(module: nn.Module, frames: Pixels, recipe: Recipe, batch: int = 8) -> Floats:
    mean, deviation = torch.tensor(recipe.mean), torch.tensor(recipe.deviation)
    parts = torch.from_numpy(frames).split(batch)
    inputs = (((part / 255 - mean) / deviation).permute(0, 3, 1, 2) for part in parts)
    return torch.cat([module(part) for part in inputs]).numpy()
