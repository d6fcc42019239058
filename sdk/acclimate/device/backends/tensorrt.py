"""Serves a bundle on TensorRT 10 or 11.

A failed refit can leave an engine partly updated, so one that serves is never touched. New
parameters go into a standby engine, which is checked before anyone gets it.
"""

import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import numpy as np

from acclimate.device.backends.base import PROBE_FRAMES, Model, Output, Probe, agrees
from acclimate.device.backends.cuda import gpu_name
from acclimate.device.backends.engine import Engine
from acclimate.device.backends.plans import Plan, failure
from acclimate.errors import BackendError
from acclimate.formats.arrays import Array, Floats, Pixels, softmax
from acclimate.formats.bundle import Bundle, Precision, ServeGraph
from acclimate.formats.fold import PROBE_VECTORS, probe_inputs, probe_weights, serve_weights
from acclimate.formats.network import Parameters

_Graph = ServeGraph | Literal["probe-trt"]
_Run = Callable[[Mapping[str, Array]], dict[str, Floats]]


class TensorRT:
    name = "tensorrt"

    def __init__(self, bundle: Bundle) -> None:
        self.precision: Precision = bundle.header.gpu_precision
        graph: ServeGraph = "qdq" if self.precision == "int8" else self.precision
        self._serving = _Engines(bundle, graph, self.precision)
        self._probing = _Engines(bundle, "probe-trt", "fp32")
        self.source = _model(self._serving.lend(bundle.source))
        self.engine_files: Sequence[Path] = [self._serving.plan.path, self._probing.plan.path]

    def load(self, parameters: Parameters, sample: Pixels) -> Model:
        """The probe takes BN terms as inputs, not by a refit, so it is an independent witness."""
        model = _model(self._serving.lend(parameters))
        expected = self._probing.logits(self._probing.lend(parameters), parameters, sample)
        if not agrees(model(sample).probabilities, expected, self.precision):
            raise failure("gives wrong answers after a refit")
        return model

    def probe(self, parameters: Parameters) -> Probe:
        run = self._probing.lend(parameters)
        return lambda feeds: [(outputs := run(feeds))["mean"], outputs["variance"]]


def _model(run: _Run) -> Model:
    def classify(frame: Pixels) -> Output:
        outputs = run({"image": frame[None]})
        return Output(softmax(outputs["logits"][0]), outputs["features"][0])

    return classify


class _Engines:
    """All engines of one plan, each either on loan or on standby."""

    def __init__(self, bundle: Bundle, graph: _Graph, precision: Precision) -> None:
        self._bundle, self._graph, self._precision = bundle, graph, precision
        self.plan = Plan(bundle, graph, gpu_name())
        self._standby: list[Engine] = []
        if cached := self.plan.cached():
            with suppress(BackendError):  # a driver update may have spoiled it
                self._adopt(cached)
                return
        self._adopt(built := self.plan.build(self._weights(bundle.source)))
        self.plan.save(built)

    def lend(self, parameters: Parameters) -> _Run:
        """An engine with these parameters. It is on standby again once the result is dropped."""
        try:
            engine = self._standby.pop()
        except IndexError:
            engine = self._new_engine()
        engine.refit(self._weights(parameters))

        def run(feeds: Mapping[str, Array]) -> dict[str, Floats]:
            return engine.run(feeds)

        if parameters is self._bundle.source:
            self._check(run)
        weakref.finalize(run, self._standby.append, engine)
        return run

    def logits(self, run: _Run, parameters: Parameters, frame: Pixels) -> Floats:
        feeds = probe_inputs(frame[None], parameters, np.zeros(len(parameters.mean)))
        logits: Floats = run(feeds)["logits"][0]
        return logits

    def _adopt(self, plan: bytes) -> None:
        self._plan = plan
        self._standby.append(self._new_engine())

    def _new_engine(self) -> Engine:
        header, probe = self._bundle.header, self._graph == "probe-trt"
        frames, vector = PROBE_FRAMES if probe else 1, (header.network.channels,)
        inputs = {"image": (frames, *self._bundle.tensors["check/input"].shape)}
        outputs: dict[str, tuple[int, ...]] = {
            "logits": (frames, len(header.classes)),
            "features": (frames, header.network.features),
        }
        if probe:
            inputs |= dict.fromkeys(PROBE_VECTORS, vector)
            outputs |= {"mean": vector, "variance": vector}
        engine = Engine(self._plan, inputs, outputs, batched=probe)
        self._check(engine.run)
        return engine

    def _check(self, run: _Run) -> None:
        card, expected = self._bundle.self_check(
            "fp32" if self._graph == "probe-trt" else self._graph
        )
        if not agrees(
            softmax(self.logits(run, self._bundle.source, card)), expected, self._precision
        ):
            raise failure(f"fails the bundle's self-check with its {self._graph} engine")

    def _weights(self, parameters: Parameters) -> dict[str, Array]:
        if self._graph == "probe-trt":
            return probe_weights(self._bundle, parameters)
        return serve_weights(self._bundle, parameters, self._graph)
