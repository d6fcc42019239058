import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from timm.models import VisionTransformer

import world
from acclimate.bench.simulation import Cloud, Device, RememberingBackend
from acclimate.cloud.database import Database
from acclimate.cloud.devices import enroll
from acclimate.cloud.server import Server
from acclimate.cloud.teachers import ClassifierTeacher
from acclimate.cloud.trainer import Settings
from acclimate.formats.bundle import Bundle
from acclimate_export import Classes, Model, export_model

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def student():
    module = world.trained([None], steps=250)
    return Model("shapes", module, world.RECIPE, Classes(world.CLASSES, world.CLASS_IDS))


@pytest.fixture(scope="session")
def bundle_path(student, tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle") / "shapes.acclimate"
    export_model(student, world.stream(256, seed=1)[0], "int8").bundle.save(path)
    return path


@pytest.fixture(scope="session")
def bundle(bundle_path):
    return Bundle.load(bundle_path)


@pytest.fixture(scope="session")
def teacher_network(tmp_path_factory):
    """The weights of the same network, trained in all three conditions."""
    module = world.trained([None, world.night, world.night, world.fog], steps=900)
    torch.save(module.state_dict(), path := tmp_path_factory.mktemp("teacher") / "weights.pt")
    return path


@pytest.fixture(scope="session")
def teacher(teacher_network):
    return world.teacher(teacher_network)


@pytest.fixture(scope="session")
def backend(bundle):
    return RememberingBackend(bundle)


@pytest.fixture
def cloud(bundle, teacher, tmp_path):
    cloud = Cloud(bundle, teacher, tmp_path / "cloud", seed=0)
    yield cloud
    cloud.close()


@pytest.fixture
def new_device(bundle, backend):
    devices = []

    def make(cloud=None, state=None):
        devices.append(Device(bundle, backend, cloud, state))
        return devices[-1]

    yield make
    for device in devices:
        device.close()


@pytest.fixture
def trainer(bundle, teacher, tmp_path):
    """A real server on loopback: its URL, a device's token and its database."""
    database, server = Database(tmp_path / "trainer"), Server()
    with server.running(bundle, database, teacher, Settings(quiet_s=1)):
        yield server.url, enroll(database, "camera")[1].encode(), database
    database.close()


@pytest.fixture(scope="session")
def cli():
    def run(*arguments, status=0, **environment):
        done = subprocess.run(
            [sys.executable, "-m", "acclimate", *map(str, arguments)],
            env={**os.environ, "ACCLIMATE_TOKEN": "", **environment},
            capture_output=True,
            text=True,
            check=False,
        )
        assert "Traceback" not in done.stderr
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("ACCLIMATE_DATA"):
        pytest.skip("set ACCLIMATE_DATA to the folder of real photos")
    return Path(os.environ["ACCLIMATE_DATA"])


@pytest.fixture
def vit():
    """Untrained."""
    torch.manual_seed(0)
    model = VisionTransformer(world.SIZE, 8, num_classes=8, embed_dim=32, depth=4, num_heads=2)
    torch.nn.init.normal_(model.head.weight)
    recipe = world.RECIPE
    return ClassifierTeacher("vit", model, range(8), recipe.size, recipe.mean, recipe.deviation)
