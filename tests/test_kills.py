"""SIGKILL at random moments, of a device and of the trainer."""

import multiprocessing
import os
import random
import socket
import subprocess
import threading
import time
from pathlib import Path

import httpx
import numpy as np
import pytest

import world
from acclimate import Classifier
from acclimate.bench.process import ACCLIMATE
from acclimate.bench.simulation import uploads_of
from acclimate.cloud import devices
from acclimate.cloud.catalogue import Catalogue
from acclimate.cloud.database import Database
from acclimate.cloud.uploads import Uploads
from acclimate.formats import thumbnail
from acclimate.formats.manifest import Manifest
from acclimate.formats.profile import Profile
from acclimate.formats.signing import verify
from world import until

KILLS = pytest.mark.parametrize("kills", [5, pytest.param(100, marks=pytest.mark.slow)])


def tinted_night(number):
    """A condition of its own for each number, so that there is always something to write."""
    tint = np.random.default_rng(number).uniform(0.4, 1.6, 3)
    return (world.stream(100, number, world.night)[0] * tint).clip(0, 255).astype(np.uint8)


@KILLS
def test_a_killed_trainer_keeps_all_that_it_acknowledged(
    bundle, bundle_path, teacher_network, tmp_path, kills, monkeypatch
):
    database, model = Database(tmp_path), bundle.header.model_id
    token = devices.enroll(database)[1]
    database.close()  # an open connection would spare each restart its recovery
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
    processes = multiprocessing.get_context("forkserver")  # which imports PyTorch once
    processes.set_forkserver_preload(["world", "acclimate.cloud.server", "torch._dynamo"])
    client = httpx.Client(
        base_url=f"http://127.0.0.1:{port}/v1/models/{model}",
        headers={"Authorization": f"Bearer {token.secret}"},
    )
    rng, acknowledged, pending, sequence, profiles = random.Random(0), [], [], 0, set()

    def answers():
        try:
            return client.get("/manifest").is_success
        except httpx.TransportError:
            return False

    def check_profiles():
        nonlocal sequence
        if signed := client.get("/manifest").content:
            manifest = Manifest.decode(verify(signed, token.key))
            assert manifest.sequence >= sequence
            sequence = manifest.sequence
            for name in {
                (e.condition, e.version) for e in manifest.entries if e.version
            } - profiles:
                signed = client.get("/profiles/{}/{}".format(*name)).content
                assert Profile.decode(verify(signed, token.key), bundle).header.version == name[1]
                profiles.add(name)

    for life in range(kills + 1):
        arguments = bundle_path, teacher_network, tmp_path, port
        (trainer := processes.Process(target=world.serve_for_ever, args=arguments)).start()
        try:
            until(answers)
            if life == kills:
                until(lambda: profiles, lambda: (check_profiles(), time.sleep(0.1)))
                break
            threading.Timer(rng.uniform(0, 2.5), trainer.kill).start()
            while True:
                pending = pending or uploads_of(bundle, tinted_night(len(acknowledged)))
                assert client.post("/uploads", content=pending[-1].encode()).status_code == 204
                acknowledged.append(pending.pop())
                check_profiles()
                time.sleep(0.03)
        except httpx.TransportError:
            trainer.join(5)
            assert trainer.exitcode == -9
        finally:
            trainer.kill()
            trainer.join()

    database = Database(tmp_path)
    assert database.query("PRAGMA integrity_check") == [("ok",)]
    assert devices.list_devices(database)[0].uploads >= len(acknowledged)
    stored = {data for (data,) in database.query("SELECT data FROM uploads")}
    assert Uploads(database).holdings().frames == len(stored)
    known = np.array([frame.thumbnail for frame, _ in Uploads(database).labelled()])
    for upload in acknowledged:  # the trainer drops only what resembles frames that it keeps
        small = thumbnail.thumbnail(upload.frame())
        assert upload.encode() in stored or min(thumbnail.differences(small, known)) < 1
    live = sum(bool(c.version) for c in Catalogue(database, model).conditions())
    print(f"{kills} kills: {len(acknowledged)} acknowledged, {len(stored)} kept, {live} profiles")


@KILLS
def test_a_killed_device_restarts_on_whole_files(bundle, bundle_path, trainer, tmp_path, kills):
    url, token, database = trainer
    state, rng, served = tmp_path / "device", random.Random(0), set()
    for life in range(kills):
        frames = np.concatenate([tinted_night(life // 4 * 3 + n) for n in range(3)] * 6)
        video = world.write_video(tmp_path / "clip.avi", frames)
        with subprocess.Popen(
            [*ACCLIMATE, "run", bundle_path, video, "--state", state, "--server", url],
            env={**os.environ, "ACCLIMATE_TOKEN": token},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as device:
            assert device.stdout.readline(), device.stderr.read()
            threading.Timer(rng.uniform(0, 1.2), device.kill).start()
            answers, log = device.communicate()
        assert device.returncode in (0, -9)
        assert not any(word in log for word in ("aside", "Traceback", "failed", "signature")), log
        served |= {line.split()[3] for line in answers.splitlines()[:-1]}
    with Classifier(bundle, state) as restarted:
        assert restarted.status().known_conditions
    assert not [*state.rglob("*.unreadable"), *state.rglob("*.partial")]
    uploads = devices.list_devices(database)[0].uploads
    assert uploads
    print(f"{kills} kills: {uploads} uploads, and {len(served)} sets of parameters served")
