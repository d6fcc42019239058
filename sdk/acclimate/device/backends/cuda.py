"""The little of CUDA that an engine needs: a stream, pinned buffers and a captured graph."""

import ctypes
import math
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from acclimate.errors import BackendError
from acclimate.formats.arrays import Array

try:
    from cuda.bindings import runtime
except ImportError as error:
    raise BackendError(
        "TensorRT needs CUDA's Python bindings: run `pip install 'cuda-python==12.*'` on "
        "JetPack 6, or `'cuda-python==13.*'` on JetPack 7"
    ) from error


def _checked(result: Sequence[Any]) -> Any:
    """Each call returns a status, and then its value if it has one."""
    if result[0] != runtime.cudaError_t.cudaSuccess:
        raise BackendError(
            f"CUDA failed with {result[0].name}: check the GPU, its driver and its free memory, "
            "and that cuda-python has the driver's major version"
        )
    return result[1] if len(result) > 1 else None


def gpu_name() -> str:
    properties = _checked(runtime.cudaGetDeviceProperties(_checked(runtime.cudaGetDevice())))
    name = bytes(properties.name).partition(b"\0")[0].decode()
    return f"{name}, compute {properties.major}.{properties.minor}"


class Buffer:
    """Pinned host memory, as the flat array `host`, and as much on the GPU."""

    def __init__(self, shape: Sequence[int], dtype: str) -> None:
        size = math.prod(shape) * np.dtype(dtype).itemsize
        pinned = _checked(runtime.cudaMallocHost(size))
        weakref.finalize(self, runtime.cudaFreeHost, pinned)
        self.address: int = _checked(runtime.cudaMalloc(size))
        weakref.finalize(self, runtime.cudaFree, self.address)
        self.host: Array = np.asarray((ctypes.c_byte * size).from_address(pinned)).view(dtype)


class Stream:
    def __init__(self) -> None:
        self._stream = _checked(runtime.cudaStreamCreateWithFlags(runtime.cudaStreamNonBlocking))
        weakref.finalize(self, runtime.cudaStreamDestroy, self._stream)
        self.handle = int(self._stream)

    def to_gpu(self, buffer: Buffer) -> None:
        kind, host = runtime.cudaMemcpyKind.cudaMemcpyHostToDevice, buffer.host
        self._copy(buffer.address, host.ctypes.data, host.nbytes, kind)

    def to_host(self, buffer: Buffer) -> None:
        kind, host = runtime.cudaMemcpyKind.cudaMemcpyDeviceToHost, buffer.host
        self._copy(host.ctypes.data, buffer.address, host.nbytes, kind)

    def wait(self) -> None:
        _checked(runtime.cudaStreamSynchronize(self._stream))

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """A function that enqueues the same work, at the same addresses, in one launch."""
        stream = self._stream
        # Other threads go on serving and allocating meanwhile.
        mode = runtime.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        _checked(runtime.cudaStreamBeginCapture(stream, mode))
        try:
            enqueue()
        finally:
            graph = _checked(runtime.cudaStreamEndCapture(stream))
        try:
            executable = _checked(runtime.cudaGraphInstantiate(graph, 0))
        finally:
            runtime.cudaGraphDestroy(graph)

        def launch() -> None:
            _checked(runtime.cudaGraphLaunch(executable, stream))

        weakref.finalize(launch, runtime.cudaGraphExecDestroy, executable)
        return launch

    def _copy(self, target: int, source: int, size: int, kind: object) -> None:
        _checked(runtime.cudaMemcpyAsync(target, source, size, kind, self._stream))
