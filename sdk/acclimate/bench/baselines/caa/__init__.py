"""CAA (CVPR 2026): dynamic sampling on the edge, and distillation from an adapting ViT.

Its authors publish no code. Constants marked `ours` are missing from the paper, and untuned.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from acclimate.bench.baselines import base
from acclimate.bench.baselines.caa import mdcs
from acclimate.bench.baselines.caa.distillation import Distiller, Staged
from acclimate.bench.baselines.caa.drift import DriftDetector
from acclimate.bench.baselines.caa.teacher import AdaptingTeacher
from acclimate.formats.arrays import Array, Pixels

_HEAP = 32


@dataclass(frozen=True)
class Pieces:
    """Which of its parts are on."""

    teacher_adaptation: bool = True
    stage_heads: bool = True
    alignment: bool = True
    drift_reset: bool = True


class Caa(base.Method):
    def __init__(self, student: Staged, teacher: AdaptingTeacher, pieces: Pieces) -> None:
        super().__init__()
        for module in student.modules():
            if isinstance(module, torch.nn.BatchNorm2d):
                module.train()
        self._student, self._teacher, self._pieces = student, teacher, pieces
        self._distiller: Distiller | None = None
        self._centres, self._detector = mdcs.Centres(), DriftDetector()
        self._heap: list[tuple[float, Pixels]] = []
        self.drifts = 0

    def step(self, frames: Pixels, public: Array) -> Tensor:
        student = self._student
        with torch.no_grad():  # ours: the two views are the frame and its mirror image
            last, mirrored = (student.stages(f)[-1] for f in (frames, frames[:, :, ::-1].copy()))
            logits, other = student.classify(last), student.classify(mirrored)
        features = last.float().mean(dim=(2, 3)).cpu().numpy()
        distances = np.array([self._centres.step(row) for row in features])
        loss = float(base.entropy(logits).mean())
        if self._pieces.drift_reset and self._detector.drifted(loss, distances):
            self._centres, self._detector, self._heap = mdcs.Centres(), DriftDetector(), []
            self.drifts += 1
            if self._distiller:
                self._distiller.restart_schedule()
        first, second = (side.softmax(1).cpu().numpy() for side in (logits, other))
        scores = mdcs.score(first, second, distances)
        self._heap += zip(scores[public], frames[public], strict=True)
        if len(self._heap) >= _HEAP:
            best = sorted(self._heap, key=lambda entry: -entry[0])[:_HEAP]
            self._heap = []
            self._teach(np.stack([frame for _, frame in best]))
        return logits

    def _teach(self, uploads: Pixels) -> None:
        pieces = self._pieces
        with self.in_the_cloud(uploads):
            view = self._teacher(uploads, adapt=pieces.teacher_adaptation)
            stages = self._student.stages(uploads)
            self._distiller = self._distiller or Distiller(
                self._student, stages, view, heads=pieces.stage_heads, align=pieces.alignment
            )
            self._distiller.step(stages, view)
        self.costs.downloaded_bytes += sum(4 * t.numel() for t in base.affine_terms(self._student))
