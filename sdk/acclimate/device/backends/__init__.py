"""The runtimes that can serve a bundle, and the choice among them."""

import logging
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec

from acclimate.device.backends.base import Backend, Model, Output, Probe
from acclimate.device.backends.turns import usable_cores
from acclimate.errors import BackendError, InputError
from acclimate.formats.bundle import Bundle

__all__ = [
    "NAMES",
    "Backend",
    "Model",
    "Output",
    "Probe",
    "installed",
    "open_backend",
    "usable_cores",
]

NAMES = ("tensorrt", "onnxruntime-cuda", "onnxruntime")
"""The fastest first."""
_log = logging.getLogger("acclimate")


def open_backend(
    bundle: Bundle, name: str | None = None, threads: int | None = None, *, live: bool = False
) -> Backend:
    """The named backend, or else the fastest that is installed and passes its self-check."""
    if threads is not None and threads < 1:
        raise InputError(f"threads is {threads}: give 1 or more")
    threads = threads or min(usable_cores(), 4)
    if name is not None:
        return _open(bundle, name, threads, live)
    *preferred, last = installed() or ["onnxruntime"]
    for candidate in preferred:
        try:
            return _open(bundle, candidate, threads, live)
        except BackendError as error:
            _log.warning("Passing over the %s backend: %s", candidate, error)
    return _open(bundle, last, threads, live)


def installed() -> list[str]:
    """The backends whose libraries are present, whether or not they work."""
    names = ["tensorrt"] if find_spec("tensorrt") else []
    with suppress(BackendError):
        from acclimate.device.backends.onnx_runtime import has_cuda

        names += ["onnxruntime-cuda", "onnxruntime"] if has_cuda() else ["onnxruntime"]
    return names


def _open(bundle: Bundle, name: str, threads: int, live: bool) -> Backend:
    if name not in NAMES:
        raise BackendError(f"there is no backend {name!r}: choose from {', '.join(NAMES)}")
    if name == "tensorrt":
        import_module("acclimate.device.backends.plans")  # report TensorRT's absence before CUDA's
        from acclimate.device.backends.tensorrt import TensorRT

        return TensorRT(bundle)
    from acclimate.device.backends.onnx_runtime import OnnxRuntime

    return OnnxRuntime(bundle, threads, live=live, cuda=name == "onnxruntime-cuda")
