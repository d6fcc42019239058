"""A strict stand-in for the CUDA runtime's bindings, on host memory.

Work on a stream runs only when the stream is synchronised, so a missing wait gives wrong answers.
A call that CUDA's documentation forbids or leaves undefined fails an assertion.
"""

import ctypes
import itertools
import os
from enum import IntEnum
from types import SimpleNamespace

import numpy as np

cudaError_t = IntEnum("cudaError_t", {"cudaSuccess": 0, "cudaErrorNoDevice": 100})
cudaMemcpyKind = IntEnum("cudaMemcpyKind", "cudaMemcpyHostToDevice cudaMemcpyDeviceToHost")
cudaStreamCaptureMode = IntEnum("cudaStreamCaptureMode", "cudaStreamCaptureModeThreadLocal")
cudaStreamNonBlocking = 1
_OK = cudaError_t.cudaSuccess

memory = {}
"""By address: whether it is on the GPU, and the bytes."""
streams = {}
graphs = set()
launches = 0
_handles = itertools.count(1)


class _Stream:
    def __init__(self):
        self.handle, self.pending, self.captured = next(_handles), [], None

    def __int__(self):
        return self.handle

    def add(self, work):
        (self.pending if self.captured is None else self.captured).append(work)


class _Graph:
    def __init__(self, work):
        self.work = work
        graphs.add(self)


def view(address, size, *, on_gpu):
    assert memory[address][0] == on_gpu and size <= memory[address][1].size
    return memory[address][1][:size]


def _allocate(size, on_gpu):
    block = np.full(size + 256, 0xFF, np.uint8)  # NaN, until something is written
    block = block[-block.ctypes.data % 256 :][:size]
    memory[block.ctypes.data] = on_gpu, block
    return _OK, block.ctypes.data


def _free(address, on_gpu):
    assert memory.pop(address)[0] == on_gpu
    return (_OK,)


def cudaGetDevice():
    return (cudaError_t.cudaErrorNoDevice, None) if os.environ.get("DOUBLE_NO_GPU") else (_OK, 0)


def cudaGetDeviceProperties(device):
    assert device == 0
    name = os.environ.get("DOUBLE_GPU", "Test double").encode()
    return _OK, SimpleNamespace(name=name.ljust(256, b"\0"), major=8, minor=7)


def cudaMalloc(size):
    return _allocate(size, True)


def cudaMallocHost(size):
    return _allocate(size, False)


def cudaFree(devPtr):
    return _free(devPtr, True)


def cudaFreeHost(ptr):
    return _free(ptr, False)


def cudaStreamCreateWithFlags(flags):
    assert flags == cudaStreamNonBlocking
    stream = _Stream()
    streams[stream.handle] = stream
    return _OK, stream


def cudaStreamDestroy(stream):
    del streams[stream.handle]
    return (_OK,)


def cudaMemcpyAsync(dst, src, count, kind, stream):
    upward = kind is cudaMemcpyKind.cudaMemcpyHostToDevice
    view(dst, count, on_gpu=upward), view(src, count, on_gpu=not upward)  # pinned, and in bounds
    stream.add(lambda: ctypes.memmove(dst, src, count))
    return (_OK,)


def cudaStreamSynchronize(stream):
    assert stream.captured is None
    while stream.pending:
        stream.pending.pop(0)()
    return (_OK,)


def cudaStreamBeginCapture(stream, mode):
    assert stream.captured is None and isinstance(mode, cudaStreamCaptureMode)
    stream.captured = []
    return (_OK,)


def cudaStreamEndCapture(stream):
    work, stream.captured = stream.captured, None
    return _OK, _Graph(work)


def cudaGraphInstantiate(graph, flags):
    assert graph in graphs and flags == 0
    return _OK, _Graph(graph.work)


def cudaGraphLaunch(graphExec, stream):
    global launches
    assert graphExec in graphs
    launches += 1
    for work in graphExec.work:
        stream.add(work)
    return (_OK,)


def cudaGraphDestroy(graph):
    graphs.remove(graph)
    return (_OK,)


cudaGraphExecDestroy = cudaGraphDestroy
