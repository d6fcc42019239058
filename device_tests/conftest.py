"""The suite for real hardware. It needs a plain install, pytest and ONNX Runtime.

pytest device_tests --bundle model.acclimate --photos photos/
"""

import json
import platform
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from msgspec.structs import replace

from acclimate.bench.shifts import shifted
from acclimate.device.backends import installed, open_backend
from acclimate.formats.bundle import Bundle
from acclimate.formats.folders import list_images, read_sample

_results = {}


def pytest_addoption(parser):
    parser.addoption("--bundle", required=True, help="The bundle to test.")
    parser.addoption("--photos", required=True, help="Varied home images. No labels are needed.")
    parser.addoption("--backend", action="append", help="Repeatable. Default: all installed.")
    parser.addoption("--count", type=int, default=128, help="How many of the photos to use.")
    parser.addoption("--soak-frames", type=int, default=100_000)
    parser.addoption("--report", default="device-report.json")


def pytest_generate_tests(metafunc):
    if "name" in metafunc.fixturenames:
        metafunc.parametrize("name", metafunc.config.option.backend or installed(), scope="session")


def pytest_runtest_logreport(report):
    if report.when == "call" or not report.passed:
        result = {"outcome": report.outcome, **dict(report.user_properties)}
        _results[report.nodeid.partition("::")[2]] = result | (
            {"error": report.longreprtext} if report.failed else {}
        )


def pytest_terminal_summary(terminalreporter, config):
    libraries = ["numpy", "cv2", "onnxruntime", *{"tensorrt"} & set(installed())]
    system = {name: import_module(name).__version__ for name in libraries}
    system |= {"python": platform.python_version(), "platform": platform.platform()}
    if "tensorrt" in system:
        system["gpu"] = import_module("acclimate.device.backends.cuda").gpu_name()
    Path(config.option.report).write_text(json.dumps({"system": system, **_results}, indent=2))
    terminalreporter.write_line(f"Wrote {config.option.report}")


@pytest.fixture(scope="session")
def bundle(pytestconfig):
    return Bundle.load(pytestconfig.option.bundle)


@pytest.fixture(scope="session")
def backend(bundle, name):
    return open_backend(bundle, name)


@pytest.fixture(scope="session")
def exact(bundle):
    """FP32 on the CPU, which the exporter has checked against PyTorch."""
    header = replace(bundle.header, precision="fp32")
    return open_backend(Bundle(header, bundle.tensors), "onnxruntime")


@pytest.fixture(scope="session")
def day(bundle, pytestconfig):
    paths = list_images(Path(pytestconfig.option.photos))
    return read_sample(paths, bundle.header.recipe, pytestconfig.option.count)


@pytest.fixture(scope="session")
def fog(day):
    return np.stack([shifted(frame, "haze", 5, seed) for seed, frame in enumerate(day)])
