import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import acclimate
import world
from acclimate import BackendError, Classifier, FormatError, InputError
from acclimate.device import statistics
from acclimate.formats.bundle import Bundle
from world import accuracy, play

FOG, FOG_LABELS = world.stream(300, seed=3, shift=world.fog)
CLEAN, CLEAN_LABELS = world.stream(200, seed=4)


def test_the_public_names_exist():
    assert all(getattr(acclimate, name).__name__ == name for name in acclimate.__all__)


def test_a_prediction_is_consistent(bundle_path):
    with Classifier(bundle_path) as classifier:
        p = classifier.predict(CLEAN[0], "rgb")
    assert (p.label, p.index) == (world.CLASSES[CLEAN_LABELS[0]], CLEAN_LABELS[0])
    assert p.confidence == p.probabilities.max()
    assert p.probabilities.sum() == pytest.approx(1, abs=1e-5)
    assert (p.condition, p.fault, p.shadow) == ("home", None, None)


def test_the_device_alone_wins_accuracy_back_and_repeats_itself(bundle):
    runs = []
    for options in ({"adapt": False}, {"threads": 1}, {"threads": 2}):
        with Classifier(bundle, replay=True, **options) as classifier:
            runs.append(play(classifier, FOG))
    frozen, first, second = runs
    assert accuracy(first[100:], FOG_LABELS[100:]) > accuracy(frozen[100:], FOG_LABELS[100:]) + 0.3
    assert [(p.index, p.condition) for p in first] == [(p.index, p.condition) for p in second]


def test_live_frames_do_not_wait_for_a_refit(bundle, monkeypatch):
    started, release, refit = threading.Event(), threading.Event(), statistics.refit

    def held(*arguments):
        started.set()
        release.wait(60)
        return refit(*arguments)

    monkeypatch.setattr(statistics, "refit", held)
    with Classifier(bundle) as classifier:
        assert {p.condition for p in play(classifier, FOG[:100])} == {"home"}
        assert started.wait(60)
        release.set()
        deadline = time.monotonic() + 60
        while play(classifier, FOG[:8])[-1].condition == "home":
            assert time.monotonic() < deadline


def test_a_failing_refit_does_not_stop_inference(bundle, monkeypatch, caplog):
    monkeypatch.setattr(statistics, "refit", lambda *_: 1 / 0)
    with Classifier(bundle, replay=True) as classifier:
        assert {p.condition for p in play(classifier, FOG[:80])} == {"home"}
    assert 1 <= caplog.text.count("Adaptation failed") <= 2


def test_a_restart_recalls_a_condition_without_a_refit(bundle, tmp_path):
    with Classifier(bundle, tmp_path, replay=True) as classifier:
        before = play(classifier, FOG)
    with Classifier(bundle, tmp_path, replay=True) as classifier:
        after = play(classifier, FOG[-30:])
        assert classifier.status().refits == 0
    np.testing.assert_array_equal(after[-20].probabilities, before[-20].probabilities)


def test_damaged_state_is_set_aside_and_the_last_good_one_used(bundle, tmp_path, caplog):
    with Classifier(bundle, tmp_path, replay=True) as classifier:
        play(classifier, FOG[:60])
    (path,) = tmp_path.rglob("conditions")
    path.write_bytes(damaged := path.read_bytes()[:-9])
    with Classifier(bundle, tmp_path, replay=True) as classifier:
        assert play(classifier, FOG[:10])[-1].condition == "local-1"
        assert classifier.status().refits == 0
    assert "aside" in caplog.text
    assert path.with_suffix(".unreadable").read_bytes() == damaged


def test_an_unusable_state_folder_gives_one_warning(bundle, tmp_path, caplog):
    (tmp_path / "file").touch()
    with Classifier(bundle, tmp_path / "file", replay=True) as classifier:
        assert play(classifier, FOG)[-1].condition == "local-1"
    assert caplog.text.count("Cannot use the state folder") == 1


def test_shadow_mode_serves_frozen_and_records_adapted(bundle):
    with (
        Classifier(bundle, shadow=True, replay=True) as shadowed,
        Classifier(bundle, adapt=False) as frozen,
        Classifier(bundle, replay=True) as adapting,
    ):
        both, plain, adapted = (play(c, FOG[:100]) for c in (shadowed, frozen, adapting))
    assert [p.confidence for p in both] == [p.confidence for p in plain]
    assert [p.shadow.confidence for p in both] == [p.confidence for p in adapted]
    assert (both[-1].condition, both[-1].shadow.condition) == ("home", "local-1")


def test_smoothing_outvotes_a_stray_frame_and_follows_a_change(bundle):
    first, second = (world.stream(8, 5, classes=[label])[0] for label in (0, 4))
    with Classifier(bundle, smooth_frames=6) as classifier:
        answers = play(classifier, [*first, second[0], *first[:2], *second])
        assert classifier.predict(first[0], "rgb", camera="other").index == 0
    assert [p.index for p in answers[:11]] == [0] * 11
    assert answers[-1].index == 4
    assert answers[8].probabilities.sum() == pytest.approx(1, abs=1e-5)


def test_several_threads_may_share_a_classifier(bundle):
    with Classifier(bundle) as classifier, ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda frame: classifier.predict(frame, "rgb"), CLEAN))
    assert accuracy(answers, CLEAN_LABELS) > 0.9
    assert classifier.status().frames == len(CLEAN)


def test_a_batch_gives_the_answers_of_single_frames(bundle):
    with Classifier(bundle, replay=True) as one, Classifier(bundle, replay=True) as many:
        singly, batched = play(one, FOG[:80]), many.predict_batch(FOG[:80], "rgb")
        with pytest.raises(InputError, match="image 1 of the batch"):
            many.predict_batch([FOG[0], FOG[1, 0]], "rgb")
    assert [p.confidence for p in batched] == [p.confidence for p in singly]
    assert many.status().frames == 80


def test_each_camera_has_its_own_condition_across_threads_and_restarts(bundle, tmp_path):
    feeds = {"gate": CLEAN, "../yard": FOG[:200]}
    for frames in (200, 20):
        with Classifier(bundle, tmp_path, replay=True) as shared, ThreadPoolExecutor(2) as pool:
            for name, feed in feeds.items():
                pool.submit(shared.predict_batch, feed[:frames], "rgb", camera=name)
        assert [shared.status(name).condition for name in feeds] == ["home", "local-1"]
    assert shared.status("../yard").refits == 0


def test_misuse_names_the_fix(bundle, tmp_path):
    with pytest.raises(FormatError, match="acclimate export"):
        Classifier(tmp_path / "missing.acclimate")
    with pytest.raises(InputError, match="fleet enroll"):
        Classifier(bundle, server="http://127.0.0.1:8470")
    with pytest.raises(BackendError, match="onnxruntime"):
        Classifier(bundle, backend="abacus")
    with Classifier(bundle) as classifier:
        pass
    with pytest.raises(InputError, match="closed"):
        classifier.predict(CLEAN[0], "rgb")


def test_a_runtime_that_computes_something_else_is_refused(bundle):
    tensors = {**bundle.tensors, "check/int8": -5 * bundle.tensors["check/int8"]}
    with pytest.raises(BackendError, match="self-check"):
        Classifier(Bundle(bundle.header, tensors))


def test_a_device_imports_no_training_library(bundle_path, tmp_path):
    folder = world.write_folder(tmp_path / "frames", FOG[:60])
    script = f"""
import sys
from acclimate.cli import app
app(["run", {str(bundle_path)!r}, {str(folder)!r}], standalone_mode=False)
assert not {{"torch", "timm", "onnx", "fastapi", "transformers"}} & sys.modules.keys()
"""
    assert "local-1" in subprocess.check_output([sys.executable, "-c", script], text=True)
