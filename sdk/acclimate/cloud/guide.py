"""Tells from a degraded frame what the student's middle layers would have seen at home.

A ViT's patch tokens change far less with the condition than a ResNet's features do. So a linear
map from the one to the other, fitted on home images, gives a target for every cell of a frame,
where the teacher's answer gives one for the whole.
"""

import hashlib
import math
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from timm.models import VisionTransformer
from torch import Tensor
from torch.nn import functional

from acclimate.cloud.compute import processor
from acclimate.cloud.crops import Crops
from acclimate.cloud.student import Student, cells
from acclimate.cloud.teachers import ClassifierTeacher, Teacher
from acclimate.formats.arrays import Floats, Pixels
from acclimate.formats.bundle import Bundle

STAGE = 3
_BATCH = 16
_RIDGE = 0.3  # of the tokens' mean variance
_KEPT_FRAMES = 768  # two full clusters: 230 MB of ViT-B's tokens


class Guide:
    """Stands in for its teacher, so that the pass that labels a frame yields its tokens too."""

    def __init__(self, bundle: Bundle, teacher: ClassifierTeacher, home: Pixels) -> None:
        self.name, self.logits = teacher.name, teacher.logits
        self._encode = replace(teacher.features, network=partial(_encoded, teacher.model))
        self._kept: OrderedDict[bytes, Tensor] = OrderedDict()
        tokens, student = self.tokens(home), Student(bundle, bundle.source)
        self._kept.clear()
        self._matrices = torch.stack(
            [_regression(student, home, tokens, mirrored=mirrored) for mirrored in (False, True)]
        )

    @classmethod
    def fit(cls, bundle: Bundle, teacher: Teacher, home: Pixels) -> "Guide | None":
        """`None` unless the teacher is a timm ViT."""
        if isinstance(teacher, ClassifierTeacher) and type(teacher.model) is VisionTransformer:
            return cls(bundle, teacher, home)
        return None

    def features(self, frames: Pixels) -> Floats:
        """The teacher's own."""
        features = []
        for frame, rows in zip(frames, self._encode(frames), strict=True):
            features.append(rows[0].copy())
            self._kept[_key(frame)] = torch.from_numpy(rows[1:]).half()
            if len(self._kept) > _KEPT_FRAMES:
                self._kept.popitem(last=False)
        return np.stack(features)

    def tokens(self, frames: Pixels, checkpoint: Callable[[], None] = lambda: None) -> Tensor:
        """Of one condition's frames, less their mean, which holds the condition's own look.

        `checkpoint` is called often, and may raise.
        """
        found = [self._kept.get(_key(frame)) for frame in frames]
        missing = [row for row, tokens in enumerate(found) if tokens is None]
        for start in range(0, len(missing), _BATCH):
            checkpoint()
            self.features(frames[rows := missing[start : start + _BATCH]])
            for row in rows:
                found[row] = self._kept[_key(frames[row])]
        tokens = torch.stack([part for part in found if part is not None])
        return tokens.sub_(tokens.mean(dim=1).float().mean(dim=0))

    def likeness(self, maps: Tensor, tokens: Tensor, crops: Crops) -> Tensor:
        """For each crop, the cosine of the student's `maps` with what the `tokens` foretell."""
        matrices = self._matrices.to(maps.device)[crops.mirrored.astype(int)]
        wanted = _sampled(tokens, crops, maps) @ matrices
        return torch.cosine_similarity(cells(maps).flatten(1), wanted.flatten(1))


def _key(frame: Pixels) -> bytes:
    return hashlib.sha256(frame.tobytes()).digest()


def _encoded(vit: Any, batch: Tensor) -> Tensor:
    """For each frame its features, and then its patch tokens at three quarters of the depth."""
    last, (tokens,) = vit.to(batch.device).forward_intermediates(
        batch, [3 * len(vit.blocks) // 4 - 1], output_fmt="NLC"
    )
    features = vit.forward_head(last, pre_logits=True)
    return torch.cat([features[:, None], functional.layer_norm(tokens, tokens.shape[2:])], dim=1)


def _regression(student: Student, home: Pixels, tokens: Tensor, *, mirrored: bool) -> Tensor:
    """The matrix from tokens to the student's features of a crop, or of its mirror image."""
    gram = products = torch.zeros((), device=processor())
    rng = np.random.default_rng(int(mirrored))
    for start in range(0, len(home), _BATCH):
        frames = home[start : start + _BATCH]
        crops = Crops.draw(frames, rng)._replace(mirrored=np.full(len(frames), mirrored))
        maps = student.stages(crops.cut(frames))[STAGE]
        inputs = _sampled(tokens[start : start + _BATCH], crops, maps).flatten(0, 1)
        gram = gram + inputs.T @ inputs
        products = products + inputs.T @ cells(maps).flatten(0, 1)
    gram.diagonal().add_(_RIDGE * gram.diagonal().mean() + 1e-6)
    matrix: Tensor = torch.linalg.solve(gram, products)
    return matrix


def _sampled(tokens: Tensor, crops: Crops, maps: Tensor) -> Tensor:
    """The tokens at each cell of the crops' `maps`, shaped as `cells`."""
    places = torch.tensor(crops.centres(maps.shape[-1]), device=maps.device)
    grid = tokens.to(maps.device, torch.float32).mT.unflatten(2, (math.isqrt(tokens.shape[1]), -1))
    sampled = functional.grid_sample(grid, places, padding_mode="border", align_corners=False)
    return sampled.flatten(2).mT
