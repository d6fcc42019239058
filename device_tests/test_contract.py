"""What every backend must do."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from acclimate import Classifier
from acclimate.device.backends.base import PROBE_FRAMES, agrees
from acclimate.formats.fold import probe_inputs


def measured(backend, parameters, frames):
    feeds = probe_inputs(frames, parameters, np.ones(len(parameters.mean)))
    return backend.probe(parameters)(feeds)


def answers(model, frames):
    return np.stack([model(frame).probabilities for frame in frames])


def assert_matches(model, expected, frames, precision):
    pairs = zip(answers(model, frames), np.log(answers(expected, frames) + 1e-30), strict=True)
    assert all(agrees(found, logits, precision) for found, logits in pairs)


@pytest.fixture(scope="session")
def profile(bundle, exact, fog):
    """Changes everything that a profile can: both BN terms, convolutions and the temperature."""
    rng, source = np.random.default_rng(0), bundle.source
    deltas = {
        conv.name: bundle.conv_weight(conv.name, source)
        * rng.normal(0, 0.1, conv.shape).astype("f4")
        for conv in bundle.header.network.convs
        if conv.stage == 1
    }
    start = replace(source, gamma=0.95 * source.gamma, beta=1.05 * source.beta, deltas=deltas)
    mean, variance = measured(exact, start, fog[:16])
    return replace(start, mean=mean, variance=variance, logit_scale=0.7)


def test_the_source_model_matches_fp32(backend, exact, day):
    assert_matches(backend.source, exact.source, day[:8], backend.precision)
    ours, theirs = backend.source(day[0]).features, exact.source(day[0]).features
    assert np.linalg.norm(ours - theirs) < 0.25 * np.linalg.norm(theirs)


def test_a_profile_takes_effect_and_leaves_other_models_alone(backend, exact, profile, fog):
    before = answers(backend.source, fog[:4])
    model, expected = (runtime.load(profile, fog[0]) for runtime in (backend, exact))
    assert_matches(model, expected, fog[:8], backend.precision)
    assert not np.allclose(answers(model, fog[:4]), before, atol=0.01)
    np.testing.assert_array_equal(answers(backend.source, fog[:4]), before)


def test_swapping_back_and_forth_leaves_nothing_behind(bundle, backend, profile, day, fog):
    states = (profile, fog[:2]), (replace(bundle.source), day[:2])
    rounds = [
        [answers(backend.load(parameters, frames[0]), frames) for parameters, frames in states]
        for _ in range(2)
    ]
    np.testing.assert_allclose(rounds[0], rounds[1], atol=1e-4)
    assert_matches(backend.load(states[1][0], day[0]), backend.source, day[:2], backend.precision)


@pytest.mark.parametrize("count", [1, PROBE_FRAMES])
def test_the_probe_measures_any_batch(backend, exact, profile, fog, count):
    (mean, variance), (true_mean, true_variance) = (
        measured(runtime, profile, fog[:count]) for runtime in (backend, exact)
    )
    assert np.quantile(np.abs(mean - true_mean) / np.sqrt(true_variance + 1e-5), 0.99) < 0.05
    assert np.quantile(np.abs(variance - true_variance) / (true_variance + 1e-5), 0.99) < 0.05


def test_results_outlive_the_next_call_and_frames_are_not_changed(backend, day):
    frame = day[0].copy()
    first = backend.source(frame)
    kept = [array.copy() for array in first]
    backend.source(day[1])
    assert all(map(np.array_equal, (*first, frame), (*kept, day[0])))


def test_threads_share_a_model_while_others_load(backend, profile, day, fog):
    expected = answers(backend.source, day[:6])
    with ThreadPoolExecutor(4) as pool:
        loading = pool.submit(backend.load, profile, fog[0])
        for found in pool.map(answers, [backend.source] * 3, [day[:6]] * 3):
            np.testing.assert_allclose(found, expected, atol=1e-5)
        loading.result()


def test_the_classifier_says_which_backend_serves(bundle, backend, name):
    with Classifier(bundle, backend=name) as classifier:
        status = classifier.status()
    assert (status.backend, status.precision) == (name, backend.precision)
