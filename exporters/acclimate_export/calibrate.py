"""What the exporter measures on the reference images."""

import numpy as np

from acclimate.formats.arrays import Floats, Pixels
from acclimate.formats.bundle import Bundle
from acclimate.formats.fold import probe_inputs, probe_weights, serve_weights
from acclimate.formats.network import Pool, statistic_shift
from acclimate_export.builder import open_session
from acclimate_export.graphs import Grid, float_graph

_SAMPLE_STEP = 31  # a prime, so that the sample visits every channel and position
_CLIPPING_WEIGHT = 8  # rounding errors average out in the next layer, and lost peaks do not


def activation_grids(bundle: Bundle, frames: Pixels) -> dict[str, Grid]:
    """For each layer, the uint8 grid with the least squared error on these frames."""
    header = bundle.header
    layers = header.network.layers
    graph = float_graph(header.network, header.recipe, len(header.classes), taps=True)
    session = open_session(graph, serve_weights(bundle, bundle.source, "fp32"))
    samples: list[list[Floats]] = [[] for _ in layers]
    for index, frame in enumerate(frames):
        taps = session.run(None, {"image": frame[None]})[2:]
        for sample, tap in zip(samples, taps, strict=True):
            step = _SAMPLE_STEP if tap.size > 50_000 else 3
            sample.append(tap.ravel()[index % step :: step].copy())
    grids: dict[str, Grid] = {}
    for layer, sample in zip(layers, samples, strict=True):
        keeps_grid = isinstance(layer, Pool) and layer.mode == "max"
        grids[layer.name] = grids[layer.source] if keeps_grid else _grid(np.concatenate(sample))
    return grids


def _grid(values: Floats) -> Grid:
    counts, edges = np.histogram(values[values != 0], bins=4096)
    centres = (edges[1:] + edges[:-1]) / 2
    shares = np.geomspace(0.15, 1, 24)
    low = np.repeat(min(float(values.min()), 0) * shares, len(shares))[:, None]
    high = np.tile(max(float(values.max()), 1e-6) * shares, len(shares))[:, None]
    scales = (high - low)[:, 0] / 255
    clipping = (centres - centres.clip(low, high)) ** 2 @ counts
    best = (_CLIPPING_WEIGHT * clipping + counts.sum() * scales**2 / 12).argmin()
    return Grid(float(scales[best]), round(-low[best, 0] / scales[best]))


def content_shift(bundle: Bundle, frames: Pixels) -> tuple[float, ...]:
    """How far one home photo's content alone moves each stage's BN statistics."""
    network, source = bundle.header.network, bundle.source
    session = open_session(bundle.graph("probe-trt"), probe_weights(bundle, source))
    unchanged = np.zeros(network.channels)
    shifts = [
        statistic_shift(network, source, *session.run(["mean", "variance"], feeds))
        for feeds in (probe_inputs(frame[None], source, unchanged) for frame in frames)
    ]
    return tuple(np.mean(shifts, axis=0).clip(min=1e-6).tolist())
