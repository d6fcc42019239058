"""Accuracy at home: the whole device path beside timm's own model and preprocessing."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from timm.data import create_transform

from acclimate.bench.photos import labelled_photos
from acclimate.device.classifier import Classifier
from acclimate.formats.bundle import Bundle
from acclimate_export import load_model

_BATCH = 16


@torch.no_grad()
def measure(bundle: Bundle, photos: Path) -> dict[str, float]:
    views, recipe = labelled_photos(photos, bundle.header), bundle.header.recipe
    with Classifier(bundle, replay=True) as classifier:
        ours = [classifier.predict(view.path).index for view in views]
    module = load_model(bundle.header.model_name).module
    transform = create_transform(
        recipe.size,
        crop_pct=recipe.crop,
        interpolation=recipe.interpolation,
        mean=recipe.mean,
        std=recipe.deviation,
    )
    theirs = []
    for start in range(0, len(views), _BATCH):
        images = (Image.open(view.path).convert("RGB") for view in views[start : start + _BATCH])
        theirs += module(torch.stack([transform(image) for image in images])).argmax(1).tolist()
    labels = [view.label for view in views]
    return {
        "PyTorch FP32": float(np.equal(theirs, labels).mean()),
        f"Acclimate {bundle.header.precision.upper()}, adapting": float(
            np.equal(ours, labels).mean()
        ),
    }
