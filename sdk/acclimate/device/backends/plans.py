"""Builds TensorRT plans on the device that will run them, and keeps them between starts."""

import hashlib
import logging
import os
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

from acclimate.device.backends.base import PROBE_FRAMES
from acclimate.errors import BackendError, FormatError
from acclimate.formats.arrays import Array
from acclimate.formats.bundle import Bundle, Graph
from acclimate.formats.container import Container, write_atomically
from acclimate.formats.fold import weight_file

try:
    import tensorrt as trt
except ImportError as error:
    raise BackendError(
        f"cannot import TensorRT ({error}). On a Jetson, run `sudo apt install python3-libnvinfer` "
        "and use a venv made with --system-site-packages; elsewhere, `pip install tensorrt`"
    ) from error

if int(trt.__version__.partition(".")[0]) < 10:
    raise BackendError(f"TensorRT {trt.__version__} is too old: install 10 (JetPack 6.1) or later")

LOGGER = trt.Logger(trt.Logger.ERROR)
_log = logging.getLogger("acclimate")


class _Key(msgspec.Struct, frozen=True):
    """A plan serves only where all of these match."""

    model_id: str
    graph: str
    graph_sha256: str
    tensorrt: str
    gpu: str


_FILE = Container("engine", 1, _Key, max_bytes=2**31)


class Plan:
    """One graph of one bundle, for this GPU and this TensorRT."""

    def __init__(self, bundle: Bundle, graph: Graph, gpu: str) -> None:
        self._bundle, self._graph = bundle, graph
        digest = hashlib.sha256(bundle.graph(graph)).hexdigest()
        self._key = _Key(bundle.header.model_id, graph, digest, trt.__version__, gpu)
        name = hashlib.sha256(msgspec.json.encode(self._key)).hexdigest()[:16]
        cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
        self.path = cache / "acclimate" / f"{bundle.header.model_id}-{graph}-{name}.engine"

    def cached(self) -> bytes | None:
        with suppress(OSError, FormatError):
            key, tensors = _FILE.unpack(_FILE.read(self.path))
            if key == self._key:
                return _FILE.tensor(tensors, "plan", "uint8", None).tobytes()
        return None

    def save(self, plan: bytes) -> None:
        data = _FILE.pack(self._key, {"plan": np.frombuffer(plan, np.uint8)})
        try:
            write_atomically(self.path, data)
        except OSError as error:
            _log.warning(
                "Cannot keep the engine in %s (%s), so each start will build it again. Set "
                "XDG_CACHE_HOME to a writable folder.",
                *(self.path.parent, error.strerror),
            )

    def build(self, weights: Mapping[str, Array]) -> bytes:
        _log.warning(
            "Building the %s engine for %s. This takes minutes.", self._graph, self._key.gpu
        )
        builder = trt.Builder(LOGGER)
        # Precision is written in the graph. Version 11 knows no other way.
        network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        config = builder.create_builder_config()
        config.set_flag(trt.BuilderFlag.REFIT)
        if self._graph == "probe-trt":
            frame = self._bundle.tensors["check/input"].shape
            profile = builder.create_optimization_profile()
            profile.set_shape("image", (1, *frame), (PROBE_FRAMES, *frame), (PROBE_FRAMES, *frame))
            config.add_optimization_profile(profile)
        with tempfile.TemporaryDirectory() as folder:  # the parser maps these until the build ends
            (model := Path(folder, "model.onnx")).write_bytes(self._bundle.graph(self._graph))
            for name, array in weights.items():
                array.tofile(Path(folder, weight_file(name)))
            parser = trt.OnnxParser(network, LOGGER)
            if not parser.parse_from_file(str(model)):
                reasons = "; ".join(str(parser.get_error(i)) for i in range(parser.num_errors))
                raise failure(f"cannot parse the {self._graph} graph ({reasons})")
            plan = builder.build_serialized_network(network, config)
        if plan is None:
            raise failure(f"cannot build the {self._graph} engine")
        return bytes(plan)


def failure(what: str) -> BackendError:
    return BackendError(
        f"TensorRT {trt.__version__} {what}: check the GPU's free memory, export with another "
        "--precision, or choose another backend"
    )
