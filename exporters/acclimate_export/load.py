"""Loads a student, with its classes and its own preprocessing recipe."""

from dataclasses import dataclass

import msgspec
import timm
from timm.data import ImageNetInfo, resolve_model_data_config
from torch import nn

from acclimate.errors import ExportError
from acclimate.formats.preprocess import Recipe


@dataclass(frozen=True)
class Model:
    """A classifier that takes normalised NCHW batches and returns logits."""

    name: str
    module: nn.Module
    recipe: Recipe
    classes: tuple[str, ...]
    class_ids: tuple[str, ...]


def load_model(name: str, *, crop: float | None = None) -> Model:
    """A pretrained timm model, such as `resnet18` or `resnet50.tv_in1k`."""
    name = name.removeprefix("timm/")
    if not timm.is_model(name):
        raise ExportError(f"timm has no model {name!r}: try resnet18 or resnet50.tv_in1k")
    if crop is not None and not 0.1 <= crop <= 1:
        raise ExportError(f"the crop is {crop}: give the share of the short side, from 0.1 to 1")
    try:
        module = timm.create_model(name, pretrained=True).eval()
    except Exception as error:  # the hub client raises many unrelated types
        raise ExportError(
            f"cannot load the weights of {name}: {error}. Check the name, and the connection "
            "to huggingface.co"
        ) from error
    config = resolve_model_data_config(module)
    settings = {
        "size": config["input_size"][-1],
        "crop": crop or config["crop_pct"],
        "interpolation": config["interpolation"],
        "mean": config["mean"],
        "deviation": config["std"],
    }
    try:
        recipe = msgspec.convert(settings, Recipe)
    except msgspec.ValidationError as error:
        raise ExportError(f"the preprocessing of {name} is not supported: {error}") from error
    imagenet = ImageNetInfo()
    ids = tuple(imagenet.label_names())
    if module.num_classes != len(ids):
        raise ExportError(f"{name} does not have ImageNet's 1,000 classes: choose an in1k model")
    names = tuple(imagenet.label_name_to_description(key).split(",")[0] for key in ids)
    return Model(name, module, recipe, names, ids)
