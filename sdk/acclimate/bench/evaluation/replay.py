"""Plays clips through the three modes. Labels are written down, and go nowhere else."""

import logging
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from acclimate.bench.evaluation.footage import Clip, Shot
from acclimate.bench.simulation import Cloud, Device
from acclimate.cloud.teachers import Teacher
from acclimate.cloud.trainer import Settings
from acclimate.device.adapter import Served
from acclimate.device.backends import open_backend
from acclimate.device.conditions import HOME
from acclimate.device.sources import ahead
from acclimate.errors import InputError
from acclimate.formats.arrays import Pixels
from acclimate.formats.bundle import Bundle
from acclimate.formats.preprocess import prepare

MODES = ("frozen", "device", "cloud")
_TEACHER_FRAMES = 512
_SAMPLES = 6
_log = logging.getLogger("acclimate")


class Row(NamedTuple):
    clip: int
    name: str
    label: int | None
    answers: tuple[int, ...]
    ms: tuple[float, ...]
    condition: str
    """Whose parameters answered in the full loop."""


class Spread:
    """Keeps between half of `most` and `most` frames, evenly spaced over a stream of any length."""

    def __init__(self, most: int) -> None:
        self.frames: dict[int, Pixels] = {}
        self._most, self._step, self._count = most, 1, 0

    def offer(self, row: int, frame: Pixels) -> None:
        if self._count % self._step == 0:
            self.frames[row] = frame
            if len(self.frames) > self._most:
                self.frames, self._step = dict(list(self.frames.items())[::2]), 2 * self._step
        self._count += 1


@dataclass
class Replay:
    backend: str
    rows: list[Row] = field(default_factory=list)
    teacher_answers: dict[int, int] = field(default_factory=dict)
    """By row, for a sample of the frames, and only if none has a label."""
    conditions: dict[str, Spread] = field(default_factory=dict)
    fixed: Spread = field(default_factory=lambda: Spread(2 * _SAMPLES))
    broken: Spread = field(default_factory=lambda: Spread(2 * _SAMPLES))
    unreadable: list[str] = field(default_factory=list)
    uploaded_frames: int = 0
    uploaded_bytes: int = 0
    downloaded_bytes: int = 0

    def record(self, row: Row, frame: Pixels, truth: int | None) -> None:
        number = len(self.rows)
        self.rows.append(row)
        self.conditions.setdefault(row.condition, Spread(_SAMPLES)).offer(number, frame)
        self.compare(number, frame, truth)

    def compare(self, number: int, frame: Pixels, truth: int | None) -> None:
        frozen, _, cloud = self.rows[number].answers
        if frozen != cloud and truth in (frozen, cloud):
            (self.fixed if cloud == truth else self.broken).offer(number, frame)


def replay(
    bundle: Bundle,
    clips: Sequence[Clip],
    teacher: Teacher | None,
    home: Pixels | None = None,
    progress: Callable[[Iterable[Shot], str], Iterable[Shot]] = lambda steps, _: steps,
) -> Replay:
    """One camera sees the clips in turn. Each frame is answered before it is learned from.

    With no teacher, the full loop is the device alone.
    """
    backend, recipe = open_backend(bundle), bundle.header.recipe
    result = Replay(f"{backend.name} ({backend.precision.upper()})")
    sample = Spread(_TEACHER_FRAMES) if teacher and not any(c.labels for c in clips) else None

    def prepared(item: Shot) -> tuple[str, Pixels]:
        if isinstance(item[0], InputError):
            raise item[0]
        return item[0].name, prepare(item[0].image, recipe, "bgr")

    def frozen(frame: Pixels) -> Served:
        return Served(backend.source(frame), HOME, None)

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cloud = None
        if teacher:
            labeller, settings = Settings().informed(bundle, teacher, home)
            cloud = Cloud(bundle, labeller, folder, 0, settings)
        alone, taught = Device(bundle, backend), Device(bundle, backend, cloud)
        for part in (cloud, alone, taught):
            if part:
                stack.callback(part.close)
        for number, clip in enumerate(clips):
            for (_, label), work in ahead(prepared, progress(clip, clip.name)):
                try:
                    name, frame = work.result()
                except InputError as error:
                    _log.warning("Skipped: %s", error)
                    result.unreadable.append(str(error))
                    continue
                taught.tick()
                answers, times = [], []
                for serve in (frozen, alone.adapter.serve, taught.adapter.serve):
                    start = time.perf_counter()
                    served = serve(frame)
                    times.append(1000 * (time.perf_counter() - start))
                    answers.append(int(served.output.probabilities.argmax()))
                if sample:
                    sample.offer(len(result.rows), frame)
                row = Row(number, name, label, tuple(answers), tuple(times), served.condition)
                result.record(row, frame, label)
    if not result.rows:
        raise InputError("none of the frames could be read")
    result.uploaded_frames = taught.uplink.uploaded_frames
    result.uploaded_bytes = taught.uplink.uploaded_bytes
    result.downloaded_bytes = taught.uplink.downloaded_bytes
    if teacher and sample:
        logits = teacher.logits(teacher.features(np.stack(list(sample.frames.values()))))
        result.teacher_answers = dict(
            zip(sample.frames, logits.argmax(axis=1).tolist(), strict=True)
        )
        for number, frame in sample.frames.items():
            result.compare(number, frame, result.teacher_answers[number])
    return result
