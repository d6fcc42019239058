"""The frozen contenders, and the turns in which all are timed."""

import time
from collections.abc import Callable, Iterable, Mapping

import onnxruntime

from acclimate.formats.arrays import Pixels
from acclimate.formats.bundle import Bundle, ServeGraph
from acclimate.formats.fold import serve_weights
from acclimate_export.builder import with_weights

Contender = Callable[[Pixels], object]
"""Classifies a stack of frames."""
FP32, INT8 = "Frozen FP32, ONNX Runtime", "Frozen INT8, ONNX Runtime"
_PAUSE_S = 0.2  # lets the last contender's threads stop spinning


def one_by_one(classify: Callable[[Pixels], object]) -> Contender:
    return lambda frames: [classify(frame) for frame in frames]


def frozen_model(bundle: Bundle, graph: ServeGraph) -> bytes:
    """The source model with BN folded, as an ordinary ONNX file."""
    return with_weights(bundle.graph(graph), serve_weights(bundle, bundle.source, graph))


def frozen(bundle: Bundle, graph: ServeGraph, threads: int) -> Contender:
    """In a session with default options."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    model = frozen_model(bundle, graph)
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return one_by_one(lambda frame: session.run(["logits"], {"image": frame[None]}))


def ms_per_frame(contender: Contender, frames: Pixels) -> float:
    time.sleep(_PAUSE_S)
    start = time.perf_counter()
    contender(frames)
    return 1000 * (time.perf_counter() - start) / len(frames)


def race(contenders: Mapping[str, Contender], blocks: Iterable[Pixels]) -> dict[str, list[float]]:
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for frames in blocks:
        for name, contender in contenders.items():
            times[name].append(ms_per_frame(contender, frames))
    return times


def table(times: Mapping[str, float]) -> str:
    """Milliseconds per frame, and each contender's speed relative to the first."""
    first = next(iter(times.values()))
    return "\n".join(f"{name:36}{ms:8.2f} ms{first / ms:7.2f}x" for name, ms in times.items())
