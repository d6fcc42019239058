"""The bundle: one exported model, with all that a device and a trainer need to know of it."""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, get_args

import msgspec
import numpy as np

from acclimate.errors import FormatError
from acclimate.formats import descriptor
from acclimate.formats.arrays import Array, Floats, Pixels
from acclimate.formats.container import Container, Name, write_atomically
from acclimate.formats.network import STAGES, Network, Parameters, statistic_shift
from acclimate.formats.preprocess import Recipe

Precision = Literal["int8", "fp16", "fp32"]
ServeGraph = Literal["int8", "qdq", "fp16", "fp32"]
"""`int8` is made of the CPU's integer operators, and `qdq` is INT8 as TensorRT reads it."""
ProbeGraph = Literal["probe", "probe-trt"]
"""`probe` takes its weights as inputs, so that ONNX Runtime holds no copy of them."""
Graph = Literal[ServeGraph, ProbeGraph]
SERVE_GRAPHS: tuple[ServeGraph, ...] = get_args(ServeGraph)
_Positive = Annotated[float, msgspec.Meta(gt=0)]


class Header(msgspec.Struct, frozen=True):
    model_id: Name
    model_name: str
    classes: Annotated[tuple[str, ...], msgspec.Meta(min_length=2)]
    class_ids: tuple[str, ...]
    """A unique key for each class: its WordNet id for ImageNet, otherwise its name."""
    descriptions: tuple[str, ...]
    """Words for a teacher that reads them: none, or one for each class, perhaps empty."""
    recipe: Recipe
    network: Network
    precision: Literal["int8", "fp32"]
    """What a CPU serves."""
    gpu_precision: Precision
    activation_scales: dict[str, _Positive]
    """The INT8 step of each layer's output."""
    content_shift: Annotated[
        tuple[_Positive, ...], msgspec.Meta(min_length=STAGES, max_length=STAGES)
    ]
    """The `statistic_shift` that the content of one home photo causes, on average."""
    low_confidence: Annotated[float, msgspec.Meta(ge=0, le=1)]
    """The source model is less confident than this on a tenth of home photos."""


_FILE = Container("bundle", 1, Header, max_bytes=2**30)


@dataclass(frozen=True, eq=False)
class Bundle:
    """Tensors are named `weights/`, `graph/`, `descriptor/` and `check/`; see docs/formats.md."""

    header: Header
    tensors: Mapping[str, Array]

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Bundle":
        try:
            return cls.decode(_FILE.read(Path(path)))
        except OSError as error:
            raise FormatError(
                f"cannot read the bundle {path}: {error.strerror}. Check the path, or make "
                "a bundle with `acclimate export`"
            ) from error
        except FormatError as error:
            raise FormatError(
                f"{path}: {error}. Copy the file again, or make one with `acclimate export`"
            ) from error

    @classmethod
    def decode(cls, data: bytes) -> "Bundle":
        header, tensors = _FILE.unpack(data)
        network, classes, size = header.network, len(header.classes), header.recipe.size
        shapes: dict[str, tuple[int, ...]] = {
            **{f"weights/conv/{conv.name}": conv.shape for conv in network.convs},
            **{f"weights/{k}": (network.channels,) for k in ("gamma", "beta", "mean", "variance")},
            "weights/head": (classes, network.features),
            "weights/head_bias": (classes,),
            "descriptor/home": (descriptor.SIZE,),
            "descriptor/whitening": (descriptor.SIZE, descriptor.SIZE),
            **{f"check/{graph}": (classes,) for graph in SERVE_GRAPHS},
        }
        for name, shape in shapes.items():
            _FILE.tensor(tensors, name, "float32", *shape)
        _FILE.tensor(tensors, "check/input", "uint8", size, size, 3)
        for graph in get_args(Graph):
            _FILE.tensor(tensors, f"graph/{graph}", "uint8", None)
        named = len(header.class_ids) == classes and len(header.descriptions) in (0, classes)
        if not named or any(layer.name not in header.activation_scales for layer in network.layers):
            raise FormatError("the bundle's header is incomplete")
        return cls(header, tensors)

    def encode(self) -> bytes:
        return _FILE.pack(self.header, self.tensors)

    def save(self, path: Path) -> None:
        write_atomically(path, self.encode(), mode=0o644)

    def graph(self, name: Graph) -> bytes:
        """An ONNX model without weights; `formats.fold` computes them."""
        return self.tensors[f"graph/{name}"].tobytes()

    def self_check(self, graph: ServeGraph) -> tuple[Pixels, Floats]:
        """A frame, and the source model's logits for it."""
        return self.tensors["check/input"], self.tensors[f"check/{graph}"]

    def conv_weight(self, name: str, parameters: Parameters) -> Floats:
        weight: Floats = self.tensors[f"weights/conv/{name}"]
        return weight + parameters.deltas[name] if name in parameters.deltas else weight

    def relative_shifts(self, base: Parameters, mean: Floats, variance: Floats) -> Floats:
        """Each stage's `statistic_shift`, in units of what one home photo's content causes."""
        shifts = statistic_shift(self.header.network, base, mean, variance)
        return np.asarray(shifts / np.array(self.header.content_shift))

    @cached_property
    def source(self) -> Parameters:
        """The parameters as trained."""
        vectors = (self.tensors[f"weights/{k}"] for k in ("gamma", "beta", "mean", "variance"))
        gamma, beta, mean, variance = vectors
        return Parameters(gamma, beta, mean, variance)

    @cached_property
    def whiten(self) -> descriptor.Whitening:
        return descriptor.Whitening(
            self.tensors["descriptor/home"], self.tensors["descriptor/whitening"]
        )


def model_id(weights: Mapping[str, Array], class_ids: tuple[str, ...], recipe: Recipe) -> str:
    """A hash of weights, classes and preprocessing only, so it survives another export."""
    digest = hashlib.sha256(msgspec.json.encode([class_ids, recipe]))
    for name in sorted(weights):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(weights[name]).tobytes())
    return digest.hexdigest()[:24]
