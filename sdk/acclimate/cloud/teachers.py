"""Teachers: larger models that turn uploaded frames into scores over the student's classes."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import timm
import torch
from timm.data import ImageNetInfo, resolve_model_data_config
from torch import nn

from acclimate.cloud.compute import mixed_precision, normalised, processor
from acclimate.cloud.student import Student
from acclimate.errors import TrainerError
from acclimate.formats.arrays import Floats, Pixels
from acclimate.formats.bundle import Bundle

DEFAULT_TEACHER = "vit_base_patch16_224.augreg2_in21k_ft_in1k"
_MIN_HOME_AGREEMENT = 0.4


class Teacher(Protocol):
    """Split at its last layer: features are computed once per frame, then stored."""

    @property
    def name(self) -> str: ...

    def features(self, frames: Pixels) -> Floats: ...

    def logits(self, features: Floats) -> Floats: ...


class ClassifierTeacher:
    """A pretrained classifier. `rows` are its outputs for the student's classes."""

    def __init__(
        self,
        name: str,
        model: nn.Module,
        rows: Sequence[int],
        size: int,
        mean: Sequence[float],
        deviation: Sequence[float],
    ) -> None:
        self.name = name
        self._model = model.eval().to(processor())
        self._size, self._mean, self._deviation = size, mean, deviation
        head = [module for module in model.modules() if isinstance(module, nn.Linear)][-1]
        self._weight = head.weight.detach().float().cpu().numpy()[list(rows)]
        self._bias = head.bias.detach().float().cpu().numpy()[list(rows)]
        self._features = torch.empty(0)
        head.register_forward_pre_hook(self._keep_features)

    @torch.no_grad()
    def features(self, frames: Pixels) -> Floats:
        batch = normalised(frames, self._mean, self._deviation)
        if batch.shape[-1] != self._size:
            batch = nn.functional.interpolate(batch, self._size, mode="bicubic", antialias=True)
        with mixed_precision():
            self._model(batch)
        return self._features.float().cpu().numpy()

    def logits(self, features: Floats) -> Floats:
        return np.asarray(features @ self._weight.T + self._bias)

    def _keep_features(self, _: nn.Module, inputs: tuple[torch.Tensor, ...]) -> None:
        self._features = inputs[0]


def load_teacher(bundle: Bundle, name: str | None = None) -> Teacher:
    """An ImageNet classifier, by its timm name or its Hugging Face repository."""
    name = (name or DEFAULT_TEACHER).removeprefix("timm/")
    imagenet = {key: row for row, key in enumerate(ImageNetInfo().label_names())}
    if not imagenet.keys() >= set(bundle.header.class_ids):
        raise TrainerError("the bundle's classes are not ImageNet's, and teachers know no others")
    rows = [imagenet[key] for key in bundle.header.class_ids]
    if "/" not in name and not timm.is_model(name):
        raise TrainerError(f"timm has no model {name!r}: the default teacher is {DEFAULT_TEACHER}")
    try:
        model, outputs, size, mean, deviation = (_from_hub if "/" in name else _from_timm)(name)
    except Exception as error:  # the hub client raises many unrelated types
        raise TrainerError(
            f"cannot load the teacher {name}: {error}. Check the name, and the connection to "
            "huggingface.co"
        ) from error
    if outputs != len(imagenet):
        raise TrainerError(f"{name} does not have ImageNet's 1,000 classes: choose an in1k model")
    return ClassifierTeacher(name, model, rows, size, mean, deviation)


def qualify(teacher: Teacher, bundle: Bundle, frames: Pixels) -> float:
    """The share of home frames on which teacher and student agree. Too low a share is an error."""
    theirs = teacher.logits(teacher.features(frames)).argmax(axis=1)
    agreement = float((Student(bundle, bundle.source).logits(frames).argmax(1) == theirs).mean())
    if agreement < _MIN_HOME_AGREEMENT:
        raise TrainerError(
            f"the teacher {teacher.name} agrees with the student on {agreement:.0%} of the "
            "reference images: choose another, or check that the student works on these images"
        )
    return agreement


def _from_timm(name: str) -> tuple[Any, ...]:
    model = timm.create_model(name, pretrained=True)
    config = resolve_model_data_config(model)
    return model, model.num_classes, config["input_size"][-1], config["mean"], config["std"]


def _from_hub(name: str) -> tuple[Any, ...]:
    from transformers import AutoImageProcessor, AutoModelForImageClassification  # slow to import

    model = AutoModelForImageClassification.from_pretrained(name)
    images = AutoImageProcessor.from_pretrained(name)
    size = getattr(model.config, "image_size", 224)
    return model, model.config.num_labels, size, images.image_mean, images.image_std
