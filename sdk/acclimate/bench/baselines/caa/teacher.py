"""CAA's teacher: a ViT that adapts by agreeing with itself as its favourite patches are hidden.

The settings are those of REM (ICML 2025), whose loss this is.
"""

import copy
from itertools import combinations
from typing import Any, NamedTuple

import torch
from timm.models import VisionTransformer
from torch import Tensor
from torch.nn import functional

from acclimate.bench.baselines import base
from acclimate.cloud.compute import mixed_precision, processor
from acclimate.cloud.teachers import ClassifierTeacher, Teacher
from acclimate.errors import InputError
from acclimate.formats.arrays import Pixels

_MASK_RATIOS = (0.1, 0.2)
_CHUNK = 8  # frames whose activations are held at once


class View(NamedTuple):
    """What the teacher made of a batch. Patch tokens are from three quarters of its depth."""

    logits: Tensor
    tokens: Tensor
    qkv: Tensor
    """Shaped (frames, 3, heads, patches, width)."""


class AdaptingTeacher:
    def __init__(self, teacher: Teacher) -> None:
        if not isinstance(teacher, ClassifierTeacher) or not isinstance(
            teacher.model, VisionTransformer
        ):
            raise InputError(f"CAA needs a timm ViT as its teacher, and {teacher.name} is none")
        self._vit: Any = copy.deepcopy(teacher.model).requires_grad_(False)
        self._encoder, head = teacher.features, teacher.logits
        self._head = [torch.tensor(part, device=processor()) for part in (head.weight, head.bias)]
        blocks: Any = self._vit.blocks
        for block in blocks:
            block.attn.fused_attn = processor().type != "cpu"  # there it slows a step by two fifths
        self._depth = 3 * len(blocks) // 4
        terms = base.affine_terms(blocks[: self._depth])
        self._optimiser = torch.optim.Adam(terms, lr=1e-3)

    def __call__(self, frames: Pixels, *, adapt: bool) -> View:
        views = []
        for batch in self._encoder.inputs(frames).split(_CHUNK):
            with torch.set_grad_enabled(adapt):
                view, attention = self._look(batch)
                if adapt:
                    loss = self._masking_loss(batch, view.logits, attention)
                    (loss.sum() / len(frames)).backward()
            views.append([part.detach().float() for part in view])
        self._optimiser.step()
        self._optimiser.zero_grad()
        return View(*map(torch.cat, zip(*views, strict=True)))

    def _masking_loss(self, batch: Tensor, whole: Tensor, attention: Tensor) -> Tensor:
        least_attended, answers = attention.argsort(dim=1), [whole]
        for ratio in _MASK_RATIOS:
            kept = least_attended[:, : round((1 - ratio) * attention.shape[1])]
            answers.append(self._look(batch, kept)[0].logits)
        return torch.stack(
            [
                (base.entropy(more) - base.entropy(less).detach()).relu()
                + base.cross_entropy(less, more.detach().softmax(1))
                for more, less in combinations(answers, 2)
            ]
        ).sum(0)

    def _look(self, batch: Tensor, kept: Tensor | None = None) -> tuple[View, Tensor]:
        """Through the `kept` patches only. Also gives the class token's attention to each patch."""
        vit, prefix = self._vit, self._vit.num_prefix_tokens
        with mixed_precision():
            tokens = vit.norm_pre(vit._pos_embed(vit.patch_embed(batch)))
            if kept is not None:
                patches = tokens[:, prefix:].take_along_dim(kept[..., None], dim=1)
                tokens = torch.cat([tokens[:, :prefix], patches], dim=1)
            middle = vit.blocks[: self._depth](tokens)
            late = vit.blocks[self._depth : -1](middle)
            features = vit.forward_head(vit.norm(vit.blocks[-1](late)), pre_logits=True)
            with torch.no_grad():
                qkv, last = _qkv(vit.blocks[self._depth], middle), _qkv(vit.blocks[-1], late)
                scores = last[:, 0, :, :1] @ last[:, 1].mT / last.shape[-1] ** 0.5
        logits = functional.linear(features.float(), *self._head)
        attention = scores.softmax(-1).mean(1)[:, 0, prefix:]
        return View(logits, middle[:, prefix:], qkv[:, :, :, prefix:]), attention


def _qkv(block: Any, tokens: Tensor) -> Tensor:
    flat: Tensor = block.attn.qkv(block.norm1(tokens))
    return flat.unflatten(-1, (3, block.attn.num_heads, -1)).permute(0, 2, 3, 1, 4)  # type: ignore[no-any-return]
