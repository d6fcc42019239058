"""`Classifier.predict` in a condition that it has adapted to, beside frozen models."""

import tempfile
from functools import partial

import numpy as np
import torch

from acclimate.bench.shifts import shifted
from acclimate.bench.speed import race
from acclimate.cloud.student import Student
from acclimate.device.classifier import Classifier
from acclimate.device.conditions import HOME
from acclimate.errors import InputError
from acclimate.formats.arrays import Pixels
from acclimate.formats.bundle import Bundle

_BLOCK = 128  # holds one of the guard's audits
_WARM_UP_FRAMES = 192  # past the guard's frequent first audits


def measure(bundle: Bundle, clean: Pixels, threads: int = 2, blocks: int = 11) -> dict[str, float]:
    """Milliseconds per frame on `clean` frames in low light: the median of the blocks' means."""
    night = np.stack([shifted(frame, "low_light", 5, seed) for seed, frame in enumerate(clean)])
    torch.set_num_threads(threads)
    with tempfile.TemporaryDirectory() as state:
        with Classifier(bundle, state, threads=threads, replay=True) as learner:
            answers = learner.predict_batch((*night, *night), "rgb")
        if {answer.condition for answer in answers} == {HOME}:
            raise InputError("the model did not adapt to these photos: give more, and more varied")
        with Classifier(bundle, state, threads=threads, backend="onnxruntime") as classifier:
            ours = race.one_by_one(partial(classifier.predict, channels="rgb"))
            ours(np.resize(night, (_WARM_UP_FRAMES, *night.shape[1:])))
            student = Student(bundle, bundle.source, exact=True)
            contenders = {
                race.FP32: race.frozen(bundle, "fp32", threads),
                race.INT8: race.frozen(bundle, "int8", threads),
                "Acclimate, adapted and settled": ours,
                "Frozen FP32, PyTorch": race.one_by_one(lambda frame: student.logits(frame[None])),
            }
            turns = [np.resize(night, (_BLOCK, *night.shape[1:]))] * blocks
            times = race.race(contenders, turns)
    return {name: float(np.median(means)) for name, means in times.items()}
