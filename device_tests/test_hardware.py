"""Accuracy, speed and endurance. Times are recorded in the report, and never judged."""

import logging
import time
from itertools import cycle, islice

import numpy as np

from acclimate import Classifier
from acclimate.bench.process import resident_mb
from acclimate.bench.shifts import shifted


def test_rounding_costs_under_a_point(backend, exact, day, record_property):
    """FP32's probabilities stand in for labels."""
    truth = np.stack([exact.source(frame).probabilities for frame in day])
    chosen = [backend.source(frame).probabilities.argmax() for frame in day]
    cost = float(np.mean(truth.max(axis=1) - truth[np.arange(len(day)), chosen]))
    record_property("precision", backend.precision)
    record_property("agreement_with_fp32", float(np.mean(truth.argmax(axis=1) == chosen)))
    record_property("expected_accuracy_cost", cost)
    assert cost <= 0.01


def test_adaptation_wins_back_answers_in_fog(bundle, name, exact, day, fog, record_property):
    truth = [exact.source(frame).probabilities.argmax() for frame in day]
    frozen = [exact.source(frame).probabilities.argmax() for frame in fog]
    with Classifier(bundle, backend=name, replay=True) as classifier:
        classifier.predict_batch(fog, "rgb")
        adapted = [prediction.index for prediction in classifier.predict_batch(fog, "rgb")]
    before, after = (float(np.equal(answers, truth).mean()) for answers in (frozen, adapted))
    record_property("answers_as_by_day", {"frozen": before, "adapted": after})
    assert after > before


def test_a_swapped_in_model_repeats_its_answer(bundle, backend, day, record_property):
    expected, swaps = backend.source(day[0]).probabilities.argmax(), []
    for _ in range(5):
        start = time.perf_counter()
        model = backend.load(bundle.source, day[0])
        swaps.append(time.perf_counter() - start)
        assert model(day[0]).probabilities.argmax() == expected
    record_property("swap_ms", round(1000 * float(np.median(swaps)), 1))


def test_soak(bundle, name, day, fog, pytestconfig, tmp_path, caplog, record_property):
    night = [shifted(frame, "low_light", 5, seed) for seed, frame in enumerate(day)]
    total, times, memory = pytestconfig.option.soak_frames, [], []
    with Classifier(bundle, tmp_path, backend=name) as classifier:
        for frames in islice(cycle((day, fog, night)), 12):
            for frame in islice(cycle(frames), total // 12):
                start = time.perf_counter()
                assert np.isfinite(classifier.predict(frame, "rgb").confidence)
                times.append(time.perf_counter() - start)
            memory.append(resident_mb())
    latencies = (1000 * np.percentile(times, [50, 99, 100])).round(2).tolist()
    record_property("predict_ms", dict(zip(("median", "p99", "max"), latencies, strict=True)))
    record_property("resident_mb", [round(size) for size in memory])
    assert classifier.status().refits > 0
    assert not [record for record in caplog.records if record.levelno >= logging.ERROR]
    assert max(memory[9:]) <= 1.1 * max(memory[:9])
