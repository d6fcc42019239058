"""Plays a stream through one method. The labels stay here."""

import hashlib
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np
import torch

from acclimate.bench.baselines.base import BATCH, Costs
from acclimate.bench.compare.methods import METHODS, Kit
from acclimate.bench.compare.protocols import Segment
from acclimate.formats.container import write_atomically

Progress = Callable[[Iterable[Segment], str], Iterable[Segment]]


class Score(msgspec.Struct):
    domain: str
    visit: int
    frames: int
    right: int
    private_frames: int
    private_right: int


class Result(msgspec.Struct):
    method: str
    scores: list[Score]
    costs: Costs
    device_s: float


def fingerprint(segments: Sequence[Segment], *settings: object) -> str:
    """Names a run's folder, so that a saved result is never taken for another stream's."""
    digest = hashlib.sha256(repr(settings).encode(errors="backslashreplace"))
    for segment in segments:
        digest.update(segment.domain.name.encode() + segment.domain.labels[segment.rows].tobytes())
    return digest.hexdigest()[:12]


def run(name: str, kit: Kit, segments: Sequence[Segment], folder: Path, show: Progress) -> Result:
    """A method that has finished before is read from the folder."""
    if not (path := folder / f"{name}.json").exists():
        result = _play(name, kit, show(segments, name))
        write_atomically(path, msgspec.json.encode(result), mode=0o644)
    return msgspec.json.decode(path.read_bytes(), type=Result)


def _play(name: str, kit: Kit, segments: Iterable[Segment]) -> Result:
    torch.manual_seed(kit.seed)
    scores, seconds = [], 0.0
    with closing(METHODS[name](kit)) as method:
        for segment in segments:
            domain, private, answers = segment.domain, segment.private, []
            frames, count = domain.frames(), len(segment.rows)
            # A last batch of a few frames would wrong the methods that need batch statistics.
            for part in np.array_split(np.arange(count), -(-count // BATCH)):
                batch, start = segment.moved(frames, part), time.perf_counter()
                answers.append(method(batch, private[part]))
                seconds += time.perf_counter() - start
            table = np.concatenate(answers)
            classes = np.arange(table.shape[1]) if domain.classes is None else domain.classes
            right = classes[table[:, classes].argmax(axis=1)] == domain.labels[segment.rows]
            counts = count, right.sum(), private.sum(), right[private].sum()
            scores.append(Score(domain.name, segment.visit, *map(int, counts)))
    return Result(name, scores, method.costs, seconds - method.costs.trainer_s)
