"""Speed while conditions change: every refit, selection, upload, download and swap counts.

A trainer would take the device's cores, so its work is done between the timed stretches.
"""

import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from acclimate.bench.baselines.base import BATCH
from acclimate.bench.baselines.eta import Eta
from acclimate.bench.shifts import shifted
from acclimate.bench.simulation import Cloud
from acclimate.bench.speed import race
from acclimate.cloud import distillation
from acclimate.cloud.devices import enroll
from acclimate.cloud.server import Server
from acclimate.cloud.student import Student
from acclimate.cloud.teachers import Teacher
from acclimate.cloud.trainer import Settings
from acclimate.device.classifier import Classifier, Status
from acclimate.device.sources import paced
from acclimate.formats.arrays import Pixels
from acclimate.formats.bundle import Bundle

SHIFTS = ("low_light", "haze", "smeared_lens")
OURS = "Acclimate, adapting and uploading"
_STRETCHES = 5
_BRIEF = Settings(training=distillation.Settings(max_steps=14))  # the profiles are as large


@contextmanager
def fleet(bundle: Bundle, teacher: Teacher) -> Iterator[tuple[str, str, Cloud]]:
    """The real API on loopback, a token, and a trainer that works only when told to."""
    with tempfile.TemporaryDirectory() as folder:
        cloud, server = Cloud(bundle, teacher, Path(folder), 0, _BRIEF), Server()
        with server.answering(cloud.database, bundle.header):
            yield server.url, enroll(cloud.database)[1].encode(), cloud
        cloud.close()


def stretches(clean: Pixels, shifts: Sequence[str], length: int) -> Iterator[Pixels]:
    """`length` frames of each condition, in a few stacks. The photos repeat if they must."""
    for shift in shifts:
        frames = np.stack([shifted(frame, shift, 5, seed) for seed, frame in enumerate(clean)])
        for rows in np.array_split(np.arange(length) % len(frames), _STRETCHES):
            yield frames[rows]


def throughput(
    bundle: Bundle, teacher: Teacher, clean: Pixels, threads: int, length: int
) -> tuple[dict[str, float], Status]:
    """Mean milliseconds per frame. The others' costs are steady, so they take a sample."""
    others: dict[str, race.Contender] = {
        race.FP32: race.frozen(bundle, "fp32", threads),
        race.INT8: race.frozen(bundle, "int8", threads),
        "ETA, PyTorch FP32": Eta(Student(bundle, bundle.source, exact=True)),
        "ETA, PyTorch bfloat16 if native": Eta(Student(bundle, bundle.source)),
    }
    for contender in others.values():  # a first call sets up its kernels
        contender(clean[:BATCH])
    times: dict[str, list[float]] = {name: [] for name in (*others, OURS)}
    with (
        fleet(bundle, teacher) as (url, token, cloud),
        tempfile.TemporaryDirectory() as state,
        # In a replay no work can slip past the end of a stretch.
        Classifier(
            bundle, state, url, token, replay=True, threads=threads, backend="onnxruntime"
        ) as classifier,
    ):
        ours = race.one_by_one(partial(classifier.predict, channels="rgb"))
        for frames in stretches(clean, SHIFTS[:2], length):
            times[OURS].append(race.ms_per_frame(ours, frames))
            for name, contender in others.items():
                times[name].append(race.ms_per_frame(contender, frames[:BATCH]))
            cloud.work(0)
    return {name: float(np.mean(ms)) for name, ms in times.items()}, classifier.status()


def latency(
    bundle: Bundle, teacher: Teacher, clean: Pixels, threads: int, length: int, fps: float
) -> tuple[list[float], Status]:
    """The milliseconds that each `predict` took, with frames arriving as from a camera."""
    times = []
    with (
        fleet(bundle, teacher) as (url, token, cloud),
        tempfile.TemporaryDirectory() as state,
        Classifier(bundle, state, url, token, threads=threads) as classifier,
    ):
        for index, frames in enumerate(stretches(clean, SHIFTS, length)):
            for frame in paced(frames, fps, catch_up=False):
                start = time.perf_counter()
                classifier.predict(frame, "rgb")
                times.append(1000 * (time.perf_counter() - start))
            if index % _STRETCHES == _STRETCHES - 2:  # not earlier, or a refit could hide in it
                cloud.work(0)
    return times, classifier.status()
