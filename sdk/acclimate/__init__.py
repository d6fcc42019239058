"""Keeps a camera's image classifier accurate as conditions change, without labels."""

from importlib import import_module
from typing import TYPE_CHECKING

from acclimate.errors import (
    AcclimateError,
    BackendError,
    ExportError,
    FormatError,
    InputError,
    TrainerError,
)

if TYPE_CHECKING:
    from acclimate.device.camera import Camera
    from acclimate.device.classifier import Classifier, Prediction, Prepared, Status

__all__ = [
    "AcclimateError",
    "BackendError",
    "Camera",
    "Classifier",
    "ExportError",
    "FormatError",
    "InputError",
    "Prediction",
    "Prepared",
    "Status",
    "TrainerError",
]


def __getattr__(name: str) -> object:
    # Loaded on first use, so that the CLI and the trainer start without the device runtime.
    if name in __all__:
        module = "camera" if name == "Camera" else "classifier"
        return getattr(import_module(f"acclimate.device.{module}"), name)
    raise AttributeError(f"module 'acclimate' has no attribute {name!r}")
