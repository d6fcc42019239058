"""PeTTA (Hoang et al., NeurIPS 2024): RoTTA, held near the source as its features drift.

A few hundred reference images cannot give a variance for each class, so one is pooled over all.
"""

import copy

import numpy as np
import torch
from torch import Tensor

from acclimate.bench.baselines import base
from acclimate.bench.baselines.hosts.pools import Mcm
from acclimate.bench.baselines.hosts.rotta import RoTTA
from acclimate.cloud.student import Student
from acclimate.formats.arrays import Pixels


class PeTTA(RoTTA):
    def __init__(
        self, student: Student, rng: np.random.Generator, mcm: Mcm | None, reference: Pixels
    ) -> None:
        self._source = copy.deepcopy(student)
        super().__init__(student, rng, mcm)
        self._source_terms = [term.detach().clone() for term in self._terms]
        with torch.no_grad():
            chunks = np.array_split(reference, -(-len(reference) // base.BATCH))
            parts = [self._source.with_features(chunk) for chunk in chunks]
        logits, features = (torch.cat(column) for column in zip(*parts, strict=True))
        self._home = _class_means(logits, features)
        self._now, self._variance = dict(self._home), features.var(0) + 1e-6

    def _loss(self, frames: Pixels, ours: Tensor, ages: Tensor) -> Tensor:
        with torch.no_grad():
            theirs, features = self._teacher.with_features(frames)
            anchor = self._source.forward(frames)
        gaps = []
        for label, mean in _class_means(theirs, features).items():
            if label in self._home:
                self._now[label] = self._now[label].lerp(mean, 0.05)
                gaps.append(((self._now[label] - self._home[label]) ** 2 / self._variance).mean())
        drift = float(1 - (-torch.stack(gaps).mean()).exp()) if gaps else 0.0
        self._averaging = 0.001 * (1 - drift)
        pairs = zip(self._terms, self._source_terms, strict=True)
        likeness = torch.stack([torch.cosine_similarity(*pair, dim=0) for pair in pairs]).mean()
        taught = base.cross_entropy(ours, theirs.softmax(1) + anchor.softmax(1))
        return taught.mean() - 10 * drift * likeness


def _class_means(logits: Tensor, features: Tensor) -> dict[int, Tensor]:
    labels = logits.argmax(1)
    return {int(label): features[labels == label].mean(0) for label in labels.unique()}
