"""One TensorRT engine, with the context, stream and buffers that only it uses."""

import threading
from collections.abc import Callable, Mapping

import tensorrt as trt

from acclimate.device.backends.cuda import Buffer, Stream
from acclimate.device.backends.plans import LOGGER, failure
from acclimate.formats.arrays import Array, Floats

Shapes = Mapping[str, tuple[int, ...]]
"""By tensor, at the largest batch."""


class Engine:
    def __init__(self, plan: bytes, inputs: Shapes, outputs: Shapes, *, batched: bool) -> None:
        self._runtime = trt.Runtime(LOGGER)  # it must outlive the engine
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        if self._engine is None or (context := self._engine.create_execution_context()) is None:
            raise failure("cannot load an engine")
        self._context = context
        self._inputs, self._outputs, self._batched = inputs, outputs, batched
        self._stream, self._lock = Stream(), threading.Lock()
        self._launch: Callable[[], None] | None = None
        self._buffers = {
            name: Buffer(shape, "uint8" if name == "image" else "float32")
            for name, shape in {**inputs, **outputs}.items()
        }
        for name, buffer in self._buffers.items():
            if not self._context.set_tensor_address(name, buffer.address):
                raise failure(f"has no tensor {name!r} in its engine")

    def refit(self, weights: Mapping[str, Array]) -> None:
        """Only while nobody runs it. After an error the engine is part old, part new."""
        self._launch = None  # a captured graph is not promised to see the new weights
        refitter = trt.Refitter(self._engine, LOGGER)  # a kept one would keep all past weights
        if not (
            all(refitter.set_named_weights(k, trt.Weights(array)) for k, array in weights.items())
            and not refitter.get_missing_weights()
            and refitter.refit_cuda_engine()
        ):
            raise failure("cannot refit an engine")

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Floats]:
        """Outputs have the largest batch's shape; rows past the fed frames are stale."""
        with self._lock:
            for name in self._inputs:
                self._buffers[name].host[: feeds[name].size] = feeds[name].ravel()
            if self._batched and not self._context.set_input_shape("image", feeds["image"].shape):
                raise failure(f"cannot run on frames shaped {feeds['image'].shape}")
            (self._launch or self._enqueue)()
            self._stream.wait()
            if self._launch is None and not self._batched:  # a capture needs one run before it
                self._launch = self._stream.capture(self._enqueue)
            buffers = self._buffers
            return {k: buffers[k].host.reshape(shape).copy() for k, shape in self._outputs.items()}

    def _enqueue(self) -> None:
        for name in self._inputs:
            self._stream.to_gpu(self._buffers[name])
        if not self._context.execute_async_v3(self._stream.handle):
            raise failure("cannot run an engine")
        for name in self._outputs:
            self._stream.to_host(self._buffers[name])
