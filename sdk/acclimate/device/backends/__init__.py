"""The runtimes that can serve a bundle."""

from acclimate.device.backends.onnx_runtime import Backend, Model, Output
from acclimate.errors import BackendError
from acclimate.formats.bundle import Bundle

__all__ = ["Backend", "Model", "Output", "open_backend"]


def open_backend(bundle: Bundle, name: str | None, threads: int | None, *, live: bool) -> Backend:
    if name not in (None, Backend.name):
        raise BackendError(f"there is no backend {name!r}: this release has {Backend.name!r}")
    return Backend(bundle, threads, live=live)
