"""The GPU backends without a GPU: TensorRT on the doubles, and CUDA on the CPU provider."""

import gc
import json
import os
import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from msgspec import structs

import world
from acclimate import BackendError, Classifier
from acclimate.device.backends import installed, open_backend
from acclimate.formats.bundle import Bundle

ROOT = Path(__file__).parents[1]
DOUBLES = str(ROOT / "tests/doubles")
FOG, FOG_LABELS = world.stream(160, seed=3, shift=world.fog)

pytestmark = pytest.mark.skipif(
    installed() != ["onnxruntime"], reason="with a real GPU runtime, run device_tests"
)


def on_gpu(bundle, precision):
    return Bundle(structs.replace(bundle.header, gpu_precision=precision), bundle.tensors)


@pytest.fixture
def trt(monkeypatch, tmp_path):
    """A fresh double, and an empty engine cache."""
    monkeypatch.syspath_prepend(DOUBLES)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    cuda = ("cuda", "cuda.bindings", "cuda.bindings.runtime")
    for name in cuda:  # PyTorch may have imported the real ones
        monkeypatch.delitem(sys.modules, name, raising=False)
    yield import_module("tensorrt")
    ours = [f"acclimate.device.backends.{name}" for name in ("cuda", "engine", "plans", "tensorrt")]
    for name in ("tensorrt", *cuda, *ours):
        sys.modules.pop(name, None)


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return world.write_folder(tmp_path_factory.mktemp("day") / "day", world.stream(96, seed=4)[0])


@pytest.mark.parametrize(
    ("backend", "version", "precision"),
    [
        ("onnxruntime", "", "int8"),
        ("tensorrt", "10.3.0", "fp16"),
        ("tensorrt", "11.4.1", "int8"),
    ],
)
@pytest.mark.parametrize("old", [False, True], ids=["current", "jetpack-6"])
def test_the_device_suite_passes(bundle, photos, tmp_path, backend, version, precision, old):
    python = os.environ.get("ACCLIMATE_DEVICE_PYTHON") if old else sys.executable
    if not python:
        pytest.skip("set ACCLIMATE_DEVICE_PYTHON to an environment like the one in .ci/run")
    on_gpu(bundle, precision).save(path := tmp_path / "model.acclimate")
    options = {"bundle": path, "photos": photos, "backend": backend, "soak-frames": 2400}
    double = {"PYTHONPATH": DOUBLES, "DOUBLE_TENSORRT": version} if version else {}
    done = subprocess.run(
        [python, "-m", "pytest", ROOT / "device_tests"]
        + [f"--{name}={value}" for name, value in options.items()],
        cwd=tmp_path,
        env={**os.environ, "XDG_CACHE_HOME": str(tmp_path), **double},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
    report = json.loads((tmp_path / "device-report.json").read_text())
    assert report[f"test_rounding_costs_under_a_point[{backend}]"]["precision"] == precision
    assert report["system"].get("tensorrt", "") == version


def test_engines_are_built_once_per_gpu_version_and_precision(trt, bundle, monkeypatch):
    def builds(precision="fp16"):
        before = trt.builds
        open_backend(on_gpu(bundle, precision), "tensorrt")
        return trt.builds - before

    assert [builds(), builds(), builds("int8")] == [2, 0, 1]
    monkeypatch.setenv("DOUBLE_GPU", "Another GPU")
    assert builds() == 2
    monkeypatch.setattr(trt, "__version__", "11.4.1")
    assert builds() == 2
    path = open_backend(on_gpu(bundle, "fp16"), "tensorrt").engine_files[0]
    path.write_bytes(path.read_bytes()[:-50])
    assert [builds(), builds()] == [1, 0]


@pytest.mark.parametrize(
    ("fault", "reason"), [("build", "cannot build"), ("wrong-build", "self-check")]
)
def test_a_bad_engine_never_serves_and_is_not_kept(trt, bundle, tmp_path, caplog, fault, reason):
    trt.fault = fault
    with pytest.raises(BackendError, match=reason):
        open_backend(bundle, "tensorrt")
    assert open_backend(bundle).name == "onnxruntime"
    assert "Passing over the tensorrt backend" in caplog.text
    assert not list(tmp_path.rglob("*.engine"))


@pytest.mark.parametrize("fault", ["refit", "silent-refit"])
def test_a_failed_refit_leaves_the_source_model_serving(trt, bundle, caplog, fault):
    with Classifier(bundle, replay=True) as classifier:
        before = classifier.predict(FOG[0], "rgb").probabilities
        trt.fault = fault
        assert {p.condition for p in world.play(classifier, FOG)} == {"home"}
        np.testing.assert_array_equal(classifier.predict(FOG[0], "rgb").probabilities, before)
    assert "refit" in caplog.text


def test_swaps_reuse_engines_and_all_memory_comes_back(trt, bundle):
    backend, counts = open_backend(bundle, "tensorrt"), []
    for _ in range(6):
        model = backend.load(replace(bundle.source), FOG[0])
        model(FOG[1])
        counts.append(len(trt.engines))
    assert counts[-1] == counts[1]
    assert trt.cuda.launches >= 6, "frames after an engine's first go through a CUDA graph"
    del backend, model
    for _ in range(3):  # each finaliser frees the next owner
        gc.collect()
    assert not (trt.cuda.memory or trt.cuda.graphs or trt.cuda.streams)


@pytest.mark.parametrize("starts", [True, False])
def test_the_cuda_provider_serves_fp16_or_says_that_it_did_not_start(bundle, monkeypatch, starts):
    class Session(onnxruntime.InferenceSession):
        def __init__(self, model, options, providers, **more):
            super().__init__(model, options, ["CPUExecutionProvider"], **more)
            self.get_providers = lambda: providers if starts else ["CPUExecutionProvider"]

    available = [*onnxruntime.get_available_providers(), "CUDAExecutionProvider"]
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: available)
    monkeypatch.setattr(onnxruntime, "InferenceSession", Session)
    if not starts:
        with pytest.raises(BackendError, match="cannot start its CUDA provider"):
            Classifier(bundle, backend="onnxruntime-cuda")
        return
    with Classifier(bundle, replay=True) as classifier:
        assert world.accuracy(world.play(classifier, FOG)[100:], FOG_LABELS[100:]) > 0.7
    status = classifier.status()
    assert (status.backend, status.precision) == ("onnxruntime-cuda", "fp16")


@pytest.mark.parametrize(
    ("name", "step"), [("tensorrt", "python3-libnvinfer"), ("onnxruntime-cuda", "onnxruntime-gpu")]
)
def test_a_missing_backend_names_its_install_step(cli, bundle_path, photos, name, step):
    assert step in cli("run", bundle_path, photos, "--backend", name, status=1).stderr


def test_export_engines_spares_the_first_run_a_build(cli, bundle_path, photos, tmp_path):
    device = {"PYTHONPATH": DOUBLES, "XDG_CACHE_HOME": str(tmp_path)}
    assert cli("export-engines", bundle_path, **device).stdout.count("Ready") == 2
    messages = cli("run", bundle_path, photos / "frame0.png", **device).stderr
    assert "Serving on tensorrt" in messages
    assert "Building" not in messages


def test_doctor_passes_a_good_set_up_and_names_each_fault(cli, bundle_path, trainer, tmp_path):
    url, token, _ = trainer
    good = cli("doctor", bundle_path, "--state", tmp_path, "--server", url, ACCLIMATE_TOKEN=token)
    assert "passes its self-check" in good.stdout
    assert "accepts the token" in good.stdout
    broken = {"PYTHONPATH": DOUBLES, "DOUBLE_NO_GPU": "1"}
    bad = cli("doctor", bundle_path, "--state", bundle_path, "--server", url, status=1, **broken)
    failures = [line.split()[1] for line in bad.stdout.splitlines() if line.startswith("FAIL")]
    assert failures == ["TensorRT:", "Bundle:", "State:", "Trainer:"]
