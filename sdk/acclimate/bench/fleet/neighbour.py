"""What a broken device costs a sound one that is in the same condition."""

import tempfile
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from acclimate.bench.photos import TUNING_PHOTOS, labelled_photos
from acclimate.bench.simulation import Cloud, Device, RememberingBackend, uploads_of
from acclimate.bench.streams import Streams, shots
from acclimate.cloud.teachers import Teacher
from acclimate.device.backends import Backend
from acclimate.formats.arrays import Pixels
from acclimate.formats.bundle import Bundle
from acclimate.formats.upload import Upload

SHIFT = "snow"
_TESTS = 800


def measure(bundle: Bundle, teacher: Teacher, data: Path) -> Iterator[tuple[str, float]]:
    """The sound device's accuracy in each case, on photos that it never uploaded."""
    streams, backend = Streams.load(data, bundle.header, 0), RememberingBackend(bundle)
    photos = labelled_photos(data / "photos", bundle.header)[TUNING_PHOTOS:]
    unseen = [view for view in photos if view not in streams.public][:_TESTS]
    stream, tests, run = (
        [shot.view.pixels(bundle.header.recipe) for shot in shots(views, SHIFT)]
        for views in (streams.public, unseen, streams.classes[0])
    )
    one_class = uploads_of(bundle, _variants(run), claimed=stream)
    static = np.random.default_rng(0).integers(0, 256, (len(one_class), *run[0].shape), np.uint8)
    cases = {
        "Alone": ([], 0),
        "Beside one class": (one_class, 0),
        "After one class has converged": (one_class, len(one_class)),
        "Beside garbage": (uploads_of(bundle, list(static), claimed=stream), 0),
    }
    for name, case in cases.items():
        given = answers(bundle, backend, teacher, stream, tests, *case)
        yield name, float(np.equal(given, [view.label for view in unseen]).mean())


def _variants(frames: Sequence[Pixels]) -> list[Pixels]:
    """Eight of each, mirrored and rolled, which the trainer does not take for duplicates."""
    return [
        np.roll(frame[:, ::side], step * len(frame) // 8, axis=1)
        for step in range(4)
        for side in (1, -1)
        for frame in frames
    ]


def answers(
    bundle: Bundle,
    backend: Backend,
    teacher: Teacher,
    stream: Sequence[Pixels],
    tests: Sequence[Pixels],
    broken: Sequence[Upload] = (),
    head_start: int = 0,
) -> list[int]:
    """The sound device's classes for the `tests`, after it has learned from the `stream`.

    The other sends `head_start` of its uploads beforehand, then one a frame, and never stops to
    ask whether they are wanted.
    """
    noise = iter(broken)
    with tempfile.TemporaryDirectory() as folder:
        cloud = Cloud(bundle, teacher, Path(folder), seed=0)
        for early in islice(noise, head_start):
            cloud.upload(early.encode(), "broken")
        cloud.work(60)
        device = Device(bundle, backend, cloud)
        for frame in stream:
            if upload := next(noise, None):
                cloud.upload(upload.encode(), "broken")
            device.serve(frame)
        served = [device.serve(frame, private=True) for frame in tests]
        device.close()
        cloud.close()
    return [int(np.argmax(answer.output.probabilities)) for answer in served]
