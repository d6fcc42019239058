"""Acclimate as one of the methods: the shipped device and trainer, a frame at a time."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from acclimate.bench.baselines.base import Costs, Method
from acclimate.bench.baselines.caa import mdcs
from acclimate.bench.simulation import Cloud, Device
from acclimate.cloud.teachers import Teacher
from acclimate.cloud.teachers.base import Head
from acclimate.cloud.trainer import Settings
from acclimate.device.backends import Model, open_backend
from acclimate.device.selection import Candidate, Selector
from acclimate.device.smoothing import Smoother
from acclimate.formats.arrays import Array, Floats, Pixels
from acclimate.formats.bundle import Bundle

_UPLOADED_SHARE = 0.625


class Acclimate(Method):
    """With no `teacher`, the device alone."""

    def __init__(
        self,
        bundle: Bundle,
        teacher: Teacher | None,
        seed: int,
        settings: Settings | None = None,
        new_selector: Callable[[], Selector] = Selector,
        smooth_frames: int = 1,
    ) -> None:
        super().__init__()
        self._folder = tempfile.TemporaryDirectory()
        state = Path(self._folder.name)
        self._cloud = Cloud(bundle, teacher, state, seed, settings) if teacher else None
        self._device = Device(bundle, open_backend(bundle), self._cloud, None, seed, new_selector)
        self._smooth, self._smooth_frames = Smoother(), smooth_frames

    def step(self, frames: Pixels, public: Array) -> torch.Tensor:
        answers, trainer_s, uplink = [], self.costs.trainer_s, self._device.uplink
        for frame, uploadable in zip(frames, public, strict=True):
            start = time.perf_counter()
            self._device.tick()
            trainer_s += time.perf_counter() - start
            output = self._device.adapter.serve(frame.copy(), private=not uploadable).output
            answers.append(self._smooth(output.probabilities, self._smooth_frames))
        traffic = uplink.uploaded_frames, uplink.uploaded_bytes, uplink.downloaded_bytes
        self.costs = Costs(*traffic, trainer_s)
        return torch.from_numpy(np.stack(answers))

    def close(self) -> None:
        self._device.close()
        if self._cloud:
            self._cloud.close()
        self._folder.cleanup()


class MdcsSelector(Selector):
    """Uploads the better part of the distinct frames, by CAA's score."""

    def __init__(self) -> None:
        super().__init__()
        self._centres = mdcs.Centres()

    def choose(self, window: list[Candidate], model: Model) -> list[Candidate]:
        distances = np.array([self._centres.step(c.output.features) for c in window])
        first = np.stack([c.output.probabilities for c in window])
        second = np.stack([model(c.frame[:, ::-1].copy()).probabilities for c in window])
        ranked = np.argsort(-mdcs.score(first, second, distances))
        return _better_part(window, ranked)


class RandomSelector(Selector):
    """Uploads as large a part at random, duplicates included."""

    def __init__(self, rng: np.random.Generator) -> None:
        super().__init__()
        self._rng = rng

    def choose(self, window: list[Candidate], model: Model) -> list[Candidate]:
        return _better_part(window, self._rng.permutation(len(window)))

    def _is_new(self, candidate: Candidate) -> bool:
        return True


def _better_part(window: list[Candidate], ranked: Array) -> list[Candidate]:
    return [window[row] for row in ranked[: round(_UPLOADED_SHARE * len(window))]]


class _PlainHead(Head):
    def __call__(self, features: Floats, diversity: float = 0) -> Floats:
        return super().__call__(features)


@dataclass(frozen=True)
class PlainTeacher:
    """A teacher that is never re-centred on the condition."""

    name: str
    features: Callable[[Pixels], Floats]
    logits: Head

    @classmethod
    def of(cls, teacher: Teacher) -> "PlainTeacher":
        head = teacher.logits
        return cls(teacher.name, teacher.features, _PlainHead(head.weight, head.bias))
