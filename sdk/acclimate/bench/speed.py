"""`Classifier.predict` beside plain ONNX Runtime, interleaved so that both see the same machine."""

import tempfile
import time
from collections.abc import Callable

import numpy as np
import onnxruntime

from acclimate.bench.shifts import shifted
from acclimate.device.classifier import Classifier
from acclimate.device.conditions import HOME
from acclimate.errors import InputError
from acclimate.formats.arrays import Pixels
from acclimate.formats.bundle import Bundle, Precision
from acclimate.formats.fold import serve_weights
from acclimate_export.builder import with_weights

BASELINE = "Frozen FP32, ONNX Runtime"
_BLOCK = 32
_WARM_UP_FRAMES = 128  # past the guard's frequent first audits
_PAUSE_S = 0.2  # lets the last contender's threads stop spinning


def measure(bundle: Bundle, clean: Pixels, threads: int = 2, blocks: int = 12) -> dict[str, float]:
    """Milliseconds per frame on `clean` frames in low light: the median of the blocks' means."""
    night = np.stack([shifted(frame, "low_light", 5, seed) for seed, frame in enumerate(clean)])
    with tempfile.TemporaryDirectory() as state:
        with Classifier(bundle, state, threads=threads, replay=True) as learner:
            answers = [learner.predict(frame, "rgb").condition for frame in (*night, *night)]
        if set(answers) == {HOME}:
            raise InputError("the model did not adapt to these photos: give more, and more varied")
        with Classifier(bundle, state, threads=threads) as classifier:
            contenders: dict[str, Callable[[Pixels], object]] = {
                BASELINE: _plain(bundle, "fp32", threads),
                "Frozen INT8, ONNX Runtime": _plain(bundle, "int8", threads),
                "Acclimate, adapted and settled": lambda frame: classifier.predict(frame, "rgb"),
            }
            times: dict[str, list[float]] = {name: [] for name in contenders}
            for index in range(_WARM_UP_FRAMES):
                classifier.predict(night[index % len(night)], "rgb")
            for block in range(blocks):
                frames = np.roll(night, -block * _BLOCK, axis=0)[:_BLOCK]
                for name, run in contenders.items():
                    time.sleep(_PAUSE_S)
                    start = time.perf_counter()
                    for frame in frames:
                        run(frame)
                    times[name].append(1000 * (time.perf_counter() - start) / len(frames))
    return {name: float(np.median(means)) for name, means in times.items()}


def table(times: dict[str, float]) -> str:
    rows = (f"{name:32}{ms:7.2f} ms{times[BASELINE] / ms:7.2f}x" for name, ms in times.items())
    return "\n".join(rows)


def _plain(bundle: Bundle, precision: Precision, threads: int) -> Callable[[Pixels], object]:
    """The source model with BN folded, in a session with default options."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    model = with_weights(bundle.graph(precision), serve_weights(bundle, bundle.source, precision))
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    return lambda frame: session.run(["logits"], {"image": frame[None]})
