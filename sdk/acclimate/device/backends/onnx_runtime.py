"""Serves a bundle on ONNX Runtime's CPU provider.

Each set of parameters gets a session of its own, with constant weights. Weights passed as graph
inputs are slower, and runtimes up to 1.28 silently drop an INT8 bias that is not constant.
"""

import os
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from acclimate.errors import BackendError, InputError
from acclimate.formats.arrays import Array, Floats, Pixels, softmax
from acclimate.formats.bundle import Bundle
from acclimate.formats.fold import probe_weights, serve_weights
from acclimate.formats.network import Parameters

try:
    import onnxruntime
except ImportError as error:
    raise BackendError(
        "ONNX Runtime is missing: `pip install onnxruntime`, or NVIDIA's build on a Jetson"
    ) from error

# Processors round INT8 sums differently, and the differences grow through the layers.
_SELF_CHECK_TOLERANCE = 0.15


class Output(NamedTuple):
    probabilities: Floats
    features: Floats


Model = Callable[[Pixels], Output]
"""One set of parameters, ready to classify single frames from any thread."""
Probe = Callable[[Mapping[str, Array]], list[Floats]]
"""From `fold.probe_inputs` to the batch's means and variances."""


class Backend:
    name = "onnxruntime"

    def __init__(self, bundle: Bundle, threads: int | None = None, *, live: bool = False) -> None:
        if threads is not None and threads < 1:
            raise InputError(f"threads is {threads}: give 1 or more")
        self._bundle = bundle
        usable = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else ()
        self._threads = threads or min(len(usable) or os.cpu_count() or 1, 4)
        self._probe_threads = max(self._threads - live, 1)  # live frames keep a core to themselves
        self.source = self.load(bundle.source)
        self._self_check()

    def load(self, parameters: Parameters) -> Model:
        precision = self._bundle.header.precision
        weights = serve_weights(self._bundle, parameters, precision)
        session = _session(self._bundle.graph(precision), weights, self._threads)

        def classify(frame: Pixels) -> Output:
            logits, features = session.run(["logits", "features"], {"image": frame[None]})
            return Output(softmax(logits[0]), features[0])

        return classify

    def probe(self, parameters: Parameters) -> Probe:
        """The probe graph. Its memory is freed with the returned function."""
        weights = probe_weights(self._bundle, parameters)
        session = _session(self._bundle.graph("probe"), weights, self._probe_threads)
        return lambda feeds: list(session.run(["mean", "variance"], feeds))

    def _self_check(self) -> None:
        tensors = self._bundle.tensors
        expected = softmax(tensors[f"check/{self._bundle.header.precision}"])
        found = self.source(tensors["check/input"]).probabilities
        if not np.abs(found - expected).sum() / 2 <= _SELF_CHECK_TOLERANCE:
            raise BackendError(
                f"ONNX Runtime {onnxruntime.__version__} fails the bundle's self-check on this "
                "processor: upgrade onnxruntime, or export with --precision fp32"
            )


def _session(
    graph: bytes, weights: Mapping[str, Array], threads: int
) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 4
    # Workers spin within a run, which is fast, and sleep between frames, which spares the CPU.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in weights.values()]
    options.add_external_initializers(list(weights), values)  # the session copies them
    try:
        return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    except Exception as error:  # the runtime's errors share no base class
        raise BackendError(
            f"ONNX Runtime {onnxruntime.__version__} cannot load the bundle's graph ({error}): "
            "upgrade onnxruntime, or export the model again"
        ) from error
