"""Loads a student, with its classes and its own preprocessing recipe."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import timm
from timm.data import resolve_model_data_config
from timm.utils import natural_key
from torch import nn

from acclimate.errors import ExportError
from acclimate.formats.folders import read_sample
from acclimate.formats.preprocess import Recipe
from acclimate_export.checkpoint import load_strictly, network_weights, read_tensors
from acclimate_export.classes import Classes, class_folders, read_classes, wrong_count
from acclimate_export.verify import torch_logits

_HUB_WEIGHTS = ("model.safetensors", "pytorch_model.bin")


@dataclass(frozen=True)
class Model:
    """A classifier that takes normalised NCHW batches and returns logits."""

    name: str
    module: nn.Module
    recipe: Recipe
    classes: Classes


def load_model(
    name: str, checkpoint: Path | None = None, classes: Path | None = None, **preprocessing: Any
) -> Model:
    """A timm architecture, pretrained or from a checkpoint, or a Hugging Face ResNet.

    `preprocessing` holds fields of the `Recipe`. One that is `None` stays the model's own.
    """
    name, names = name.removeprefix("timm/"), None
    if folder := _hub_folder(checkpoint) or ("/" in name and not checkpoint and name):
        module, settings, names = _from_hub(str(folder))
    else:
        module = _from_timm(name, checkpoint)
        config = resolve_model_data_config(module)
        settings = {key: config[key] for key in ("interpolation", "mean")}
        settings |= {"size": config["input_size"][-1], "crop": config["crop_pct"]}
        settings["deviation"] = config["std"]
    recipe = make_recipe(settings | {k: v for k, v in preprocessing.items() if v is not None})
    count = len(names) if names else module.num_classes
    assert isinstance(count, int)
    if classes and classes.is_dir():
        chosen = _from_folder(classes, count, module, recipe)
    elif classes:
        chosen = read_classes(classes, count)
    elif names and not re.fullmatch(r"LABEL_\d+", names[0]):
        chosen = Classes.of(names)
    elif count != len((chosen := Classes.imagenet()).names):
        raise ExportError(
            f"the model has {count} classes: name them with --classes, as a text, CSV or JSON "
            "file or the training folder"
        )
    return Model(name, module, recipe, chosen)


def make_recipe(settings: Mapping[str, object]) -> Recipe:
    try:
        recipe = msgspec.convert(settings, Recipe)
    except msgspec.ValidationError as error:
        raise ExportError(
            f"the preprocessing is not supported ({error}): the size is 32 to 1024, the crop 0.1 "
            "to 1, and the mean and deviation have three values each"
        ) from error
    if not all(0 <= value <= 1 for value in (*recipe.mean, *recipe.deviation)):
        raise ExportError("the mean and deviation are for pixels from 0 to 1: divide them by 255")
    return recipe


def plain_module(module: Any) -> nn.Module:
    """Without the wrappers of parallel training and compilation, or Hugging Face's outputs."""
    if isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return plain_module(module.module)
    if hasattr(module, "_orig_mod"):
        return plain_module(module._orig_mod)
    if type(module).__name__ == "ResNetForImageClassification":
        body = module.resnet
        stem = body.embedder.embedder, body.embedder.pooler
        return nn.Sequential(*stem, *body.encoder.stages, body.pooler, module.classifier)
    if not isinstance(module, nn.Module):
        raise ExportError(f"the model is a {type(module).__name__}: pass an nn.Module")
    return module


def _from_timm(name: str, checkpoint: Path | None) -> nn.Module:
    if not timm.is_model(name):
        raise ExportError(f"timm has no model {name!r}: try resnet18 or resnet50.tv_in1k")
    try:
        module: Any = timm.create_model(name, pretrained=checkpoint is None)
    except Exception as error:  # the hub client raises many unrelated types
        raise _hub_error(name, error) from error
    if checkpoint:
        weights = network_weights(read_tensors(checkpoint), module)
        head = weights.get(f"{module.pretrained_cfg['classifier']}.weight")
        if head is not None and head.ndim:
            module.reset_classifier(len(head))
        load_strictly(module, weights, name)
    return plain_module(module.eval())


def _hub_folder(checkpoint: Path | None) -> Path | None:
    if checkpoint is None or checkpoint.is_dir():
        return checkpoint
    config = checkpoint.with_name("config.json")
    saved = checkpoint.name in _HUB_WEIGHTS and config.exists()
    return checkpoint.parent if saved and b'"model_type"' in config.read_bytes() else None


def _from_hub(name: str) -> tuple[nn.Module, dict[str, object], Sequence[str]]:
    from transformers import AutoModelForImageClassification, ConvNextImageProcessor  # slow

    try:
        model, report = AutoModelForImageClassification.from_pretrained(
            name, output_loading_info=True, trust_remote_code=False
        )
        saved = not Path(name).is_dir() or Path(name, "preprocessor_config.json").exists()
        images: Any = ConvNextImageProcessor.from_pretrained(name) if saved else None
    except Exception as error:  # the hub client raises many unrelated types
        raise _hub_error(name, error) from error
    if model.config.model_type != "resnet":
        raise ExportError(
            f"{name} is a {model.config.model_type}: from Hugging Face, give a ResNet"
        )
    if keys := sorted({*report["missing_keys"], *report["unexpected_keys"]}):
        raise ExportError(f"the weights of {name} do not fit its configuration: {keys[:5]}")
    settings: dict[str, object] = {"size": 224, "crop": 0.875, "interpolation": "bicubic"}
    settings |= {
        "mean": timm.data.IMAGENET_DEFAULT_MEAN,
        "deviation": timm.data.IMAGENET_DEFAULT_STD,
    }
    if images:
        size = images.size.get("shortest_edge") or images.size.get("height")
        settings = {"size": size, "crop": images.crop_pct if size < 384 else 1}
        settings |= {"mean": images.image_mean, "deviation": images.image_std}
        settings["interpolation"] = "bilinear" if images.resample == 2 else "bicubic"
    names = [str(label) for _, label in sorted(model.config.id2label.items())]
    return plain_module(model.float()).eval(), settings, names


def _hub_error(name: str, error: Exception) -> ExportError:
    return ExportError(
        f"cannot load the weights of {name}: {error}. Check the name, and the connection to "
        "huggingface.co"
    )


def _from_folder(folder: Path, count: int, module: nn.Module, recipe: Recipe) -> Classes:
    """torchvision puts 10 before 2 and Zebra before ant, and timm does not. So ask the model."""
    members = class_folders(folder)
    if len(members) != count:
        raise wrong_count(sorted(members), count)
    orders = sorted(members), sorted(members, key=natural_key)
    disputed = [a for a, b in zip(*orders, strict=True) if a != b][:32]
    votes = np.zeros(2)
    for name in disputed:
        answers = torch_logits(module, read_sample(members[name], recipe, 8), recipe).argmax(1)
        votes += [(answers == order.index(name)).sum() for order in orders]
    if disputed and votes.max() < 2 * votes.min() + 3:
        raise ExportError(
            f"the folders in {folder} can be sorted in two ways, and the model's answers fit "
            "neither clearly: list the classes in a text file, in the order of the outputs"
        )
    return Classes.of(orders[int(votes.argmax())])
