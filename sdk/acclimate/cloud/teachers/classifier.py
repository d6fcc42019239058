"""A trained classifier as the teacher, with its classes matched to the student's by name."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import timm
import torch
from timm.data import ImageNetInfo, resolve_model_data_config
from torch import nn

from acclimate.cloud.compute import processor
from acclimate.cloud.teachers.base import Encoder, Head, loading
from acclimate.errors import TrainerError
from acclimate.formats.bundle import Header
from acclimate.formats.labels import listed, name_key

Aliases = Sequence[Sequence[str]]
"""For each of a model's outputs, the names that it goes by."""


class ClassifierTeacher:
    """`rows` are the model's outputs for the student's classes."""

    def __init__(
        self,
        name: str,
        model: nn.Module,
        rows: Sequence[int],
        size: int,
        mean: Sequence[float],
        deviation: Sequence[float],
        levels: bool = False,
    ) -> None:
        head = [module for module in model.modules() if isinstance(module, nn.Linear)][-1]
        bias = torch.zeros(head.out_features) if head.bias is None else head.bias
        self.logits = Head(
            *(t.detach().float().cpu().numpy()[list(rows)] for t in (head.weight, bias))
        )
        seen: list[torch.Tensor] = []
        head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
        model.eval().to(processor())

        def network(batch: torch.Tensor) -> torch.Tensor:
            model(batch)
            return seen.pop()

        self.model, self.name = model, name
        self.features = Encoder(network, size, mean, deviation, levels)


@cache
def imagenet_aliases() -> Aliases:
    info = ImageNetInfo()
    texts = {key: info.label_name_to_description(key, detailed=False) for key in info.label_names()}
    return [[key, text, *text.split(",")] for key, text in texts.items()]


def matching_rows(header: Header, aliases: Aliases) -> list[int]:
    rows = defaultdict(set)
    for row, names in enumerate(aliases):
        for name in names:
            rows[name_key(name)].add(row)
    found = [
        rows[name_key(key)] or rows[name_key(name)]
        for key, name in zip(header.class_ids, header.classes, strict=True)
    ]
    if unmatched := [
        name for name, row in zip(header.classes, found, strict=True) if len(row) != 1
    ]:
        raise TrainerError(f"it has no single class for {listed(unmatched)}")
    matched = [min(row) for row in found]
    if len(set(matched)) < len(matched):
        raise TrainerError("it has one class for several of the student's")
    return matched


def load_classifier(name: str, header: Header) -> ClassifierTeacher:
    """By timm name, Hugging Face repository, or a folder that either library saved."""
    with loading(name):
        load = _from_timm if is_timm(name) else _from_hub
        model, names, size, mean, deviation = load(name)
    usual = imagenet_aliases()
    if isinstance(names, int):  # timm names no classes for ImageNet models
        if names != len(usual):
            raise TrainerError(f"{name} names no classes: add label_names to its config.json")
        aliases = usual
    else:
        aliases = [[label, *label.split(",")] for label in names]
        known = zip(aliases, usual, strict=False)
        if len(names) == len(usual) and sum(a[1] in b for a, b in known) > len(usual) / 2:
            aliases = usual
    try:
        rows = matching_rows(header, aliases)
        return ClassifierTeacher(name, model, rows, size, mean, deviation, levels=aliases is usual)
    except TrainerError as error:
        raise TrainerError(f"{name} cannot teach this model: {error}") from error


def is_timm(name: str) -> bool:
    if (config := Path(name, "config.json")).is_file():
        return b'"pretrained_cfg"' in config.read_bytes()
    return "/" not in name


def _from_timm(name: str) -> tuple[Any, ...]:
    local = Path(name, "config.json").is_file()
    if not local and not timm.is_model(name):
        raise TrainerError(f"{name} is neither a timm model nor a folder with a config.json")
    model: Any = timm.create_model(f"local-dir:{name}" if local else name, pretrained=True)
    config = resolve_model_data_config(model)
    names = model.pretrained_cfg.get("label_names") or model.num_classes
    return model, names, config["input_size"][-1], config["mean"], config["std"]


def _from_hub(name: str) -> tuple[Any, ...]:
    from transformers import AutoImageProcessor, AutoModelForImageClassification  # slow to import

    model = AutoModelForImageClassification.from_pretrained(name, trust_remote_code=False)
    images = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
    names = [str(label) for _, label in sorted(model.config.id2label.items())]
    size = getattr(model.config, "image_size", 224)
    return model, names, size, images.image_mean, images.image_std
