"""Finds a network's weights in what training left behind, without running any code from it."""

import logging
import re
import zipfile
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from acclimate.errors import ExportError
from acclimate.formats.labels import listed

_MAX_NESTING = 16
# From Hugging Face's names for a ResNet to timm's, which are also torchvision's.
_RENAMINGS: tuple[tuple[str, Any], ...] = (
    (r"resnet\.embedder\.embedder\.convolution", "conv1"),
    (r"resnet\.embedder\.embedder\.normalization", "bn1"),
    (r"resnet\.encoder\.stages\.(\d)\.layers", lambda match: f"layer{int(match[1]) + 1}"),
    (r"\blayer\.(\d)\.convolution", lambda match: f"conv{int(match[1]) + 1}"),
    (r"\blayer\.(\d)\.normalization", lambda match: f"bn{int(match[1]) + 1}"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
    (r"\bclassifier\.1\.", "fc."),
)
_log = logging.getLogger("acclimate")


class _Inert:
    """Stands in for every class or function that a checkpoint names, and only keeps its state."""

    state: object = None

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        self.state = state


def _stand_in(name: str) -> tuple[Any, str]:
    def new(cls: type, *_: object) -> object:
        # PyTorch's safe reader fills no mapping but its own.
        return OrderedDict() if name.lower().endswith("dict") else object.__new__(cls)

    return type("Inert", (_Inert,), {"__new__": new}), name


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Every tensor in the file, under the keys that lead to it, joined by dots."""
    if not path.is_file():
        raise ExportError(f"the checkpoint {path} does not exist: check the path")
    try:
        if path.suffix.lower() == ".safetensors":
            return safetensors.torch.load_file(path)
        foreign = zipfile.is_zipfile(path) and torch.serialization.get_unsafe_globals_in_checkpoint(
            path
        )
        with torch.serialization.safe_globals([_stand_in(name) for name in foreign or ()]):
            return dict(_tensors(torch.load(path, "cpu", weights_only=True), "", set()))
    except Exception as error:  # a damaged file can raise anything
        raise ExportError(
            f"{path} is damaged, is not a checkpoint, or cannot be read without running code "
            "from it: save the weights with torch.save(model.state_dict(), path)"
        ) from error


def _tensors(value: object, prefix: str, seen: set[int]) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, _Inert) and isinstance(value.state, dict):  # perhaps a whole nn.Module
        parts = [value.state.get(key) for key in ("_parameters", "_buffers", "_modules")]
    else:
        parts = [value]
    for part in parts:
        if isinstance(part, Tensor):
            yield prefix[:-1], part.detach()
        elif (
            isinstance(part, Mapping) and id(part) not in seen and prefix.count(".") < _MAX_NESTING
        ):
            seen.add(id(part))
            for key, item in part.items():
                yield from _tensors(item, f"{prefix}{key}.", seen)


def network_weights(tensors: Mapping[str, Tensor], module: nn.Module) -> dict[str, Tensor]:
    """The tensors of one network of this kind, without the prefixes of its wrappers."""
    if any("resnet.embedder." in key for key in tensors):
        for pattern, replacement in _RENAMINGS:
            tensors = {re.sub(pattern, replacement, key): value for key, value in tensors.items()}
    first = next(iter(module.state_dict()))
    prefixes = [k.removesuffix(first) for k in tensors if f".{k}".endswith(f".{first}")]
    # A ResNet's blocks repeat the name of its stem.
    prefixes = [p for p in prefixes if not re.search(r"(^|\.)layer\d\.\d+\.$", p)] or [""]
    prefixes = [p for p in prefixes if not re.search(r"(?<![a-z])(ema|optim)", p)] or prefixes
    if len(prefixes) > 1:
        raise ExportError(
            f"the checkpoint holds several networks, under {listed(prefixes)}: save the one that "
            "you want with torch.save(model.state_dict(), path)"
        )
    prefix = prefixes[0]
    container = prefix.partition(".")[0]
    if beside := [k for k in tensors if k.startswith(f"{container}.") and not k.startswith(prefix)]:
        _log.warning("Using the weights under %s and leaving out %s", prefix, listed(beside))
    weights = {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
    heads = {key.rpartition(".")[0] for key in weights if key.startswith("fc.")}
    if len(heads) == 1:  # such as Sequential(Dropout(), Linear())
        weights = {re.sub(r"^fc\.\d+\.", "fc.", key): value for key, value in weights.items()}
    return weights


def load_strictly(module: nn.Module, weights: Mapping[str, Tensor], name: str) -> None:
    wanted, given = (
        {key: tuple(value.shape) for key, value in side.items() if "num_batches_tracked" not in key}
        for side in (module.state_dict(), weights)
    )
    problems = {
        "Missing": [key for key in wanted if key not in given],
        "Unexpected": [key for key in given if key not in wanted],
        "Wrong shape": [
            f"{key} is {given[key]} and not {shape}"
            for key, shape in wanted.items()
            if given.get(key, shape) != shape
        ],
        "Not finite": [key for key in given if not weights[key].isfinite().all()],
    }
    if lines := [f"\n  {kind}: {listed(keys, 5)}" for kind, keys in problems.items() if keys]:
        raise ExportError(
            f"the checkpoint does not fit {name}. Name the architecture that was trained, or "
            f"export the live module with acclimate_export.export_module.{''.join(lines)}"
        )
    module.load_state_dict({key: weights[key] for key in given}, strict=False)
