"""A two-node Ray cluster on loopback."""

import os
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import world
from acclimate.bench.simulation import uploads_of
from acclimate.cloud.activity import Activity
from acclimate.cloud.catalogue import Catalogue
from acclimate.cloud.database import Database
from acclimate.cloud.trainer import Settings, Trainer
from acclimate.cloud.uploads import Uploads


@pytest.fixture
def cluster(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))  # where Ray keeps its token
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on any system: use loopback
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    import ray
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    # Ray's API server asks cloud metadata addresses where it is, even with statistics off.
    monkeypatch.setattr(Node, "start_api_server", lambda node, **_: setattr(node, "_webui_url", ""))
    cluster = Cluster()
    for _ in range(2):
        cluster.add_node(num_cpus=1, num_gpus=0, object_store_memory=10**8)
    yield cluster
    ray.shutdown()
    cluster.shutdown()


def kill_one(title):
    """Of this test's own Ray workers, which show their task in their command line."""
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if (folder / "cmdline").read_bytes().startswith(title) and is_ours(folder):
                os.kill(int(folder.name), signal.SIGKILL)
                return True
        except OSError:
            continue
    return False


def is_ours(folder):
    parent = (folder / "stat").read_text().rpartition(")")[2].split()[1]
    return int(parent) == os.getpid() or (int(parent) > 1 and is_ours(folder.parent / parent))


def test_conditions_train_in_parallel_and_outlive_killed_workers(
    cluster, bundle, teacher, teacher_network, tmp_path
):
    from acclimate.cloud import ray_workers

    ray_workers.connect(cluster.address)
    workers = ray_workers.RayWorkers(bundle, lambda: world.teacher(teacher_network))
    assert (workers.rounds, workers.batch) == (2, 16)
    frames = world.stream(16, 40, world.night)[0]
    expected = teacher.features(frames)
    np.testing.assert_allclose(workers.features(frames), expected, atol=0.05)
    assert kill_one(b"ray::_Replica")

    database, activity, model = Database(tmp_path), Activity(), bundle.header.model_id
    for seed, shift in enumerate((world.night, world.fog)):
        for upload in uploads_of(bundle, world.stream(100, seed, shift)[0]):
            Uploads(database).accept(upload.encode(), shift.__name__, model, 0)
    settings, rng = Settings(milestones=(80,)), np.random.default_rng(0)
    trainer = Trainer(bundle, database, teacher, rng, settings, workers, activity)
    while trainer.step(0):
        pass
    assert not activity.rounds, "both rounds have started, and neither has ended"
    world.until(lambda: kill_one(b"ray::run_round"), lambda: time.sleep(0.01))
    world.until(lambda: not trainer.training, lambda: (trainer.step(0), time.sleep(0.1)))
    assert activity.rounds == {"published": 2}
    assert [c.version for c in Catalogue(database, model).conditions()] == [1, 1]
