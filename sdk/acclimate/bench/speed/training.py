"""How long the trainer takes from a batch of uploads to a published profile."""

import tempfile
import time
from pathlib import Path

from acclimate.bench.shifts import shifted
from acclimate.bench.simulation import Cloud, uploads_of
from acclimate.cloud.teachers import Teacher
from acclimate.cloud.trainer import Settings
from acclimate.errors import InputError
from acclimate.formats.arrays import Pixels
from acclimate.formats.bundle import Bundle

_UPLOADS = 128


def seconds_to_publish(bundle: Bundle, teacher: Teacher, clean: Pixels) -> tuple[float, float]:
    """Until the last round on the frames has ended, and the teacher's part of that."""
    night = [shifted(frame, "low_light", 5, seed) for seed, frame in enumerate(clean[:_UPLOADS])]
    teacher, settings = Settings().informed(bundle, teacher, clean[_UPLOADS:])
    uploads = [upload.encode() for upload in uploads_of(bundle, night)]
    with tempfile.TemporaryDirectory() as folder:
        cloud = Cloud(bundle, teacher, Path(folder), 0, settings)
        start = time.perf_counter()
        for upload in uploads:
            cloud.upload(upload)
        cloud.work(60)
        seconds, conditions = time.perf_counter() - start, cloud.catalogue.conditions()
        cloud.close()
    if not any(condition.version for condition in conditions):
        raise InputError("no profile was published: give more varied photos")
    return seconds, cloud.activity.labelling_s
