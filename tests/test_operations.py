"""The trainer's store over time: limits, deletion, upgrades and devices that misbehave."""

import sqlite3
from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs

import world
from acclimate import TrainerError
from acclimate.bench.fleet import neighbour
from acclimate.bench.simulation import Cloud, uploads_of
from acclimate.cloud import devices, memory, schema, uploads, workers
from acclimate.cloud.database import Database
from acclimate.cloud.server import sole_trainer
from acclimate.cloud.trainer import Settings
from acclimate.cloud.uploads import Retention, Uploads
from acclimate.formats.bundle import Bundle

NIGHT = list(world.stream(700, seed=20, shift=world.night)[0])
FOG = list(world.stream(100, seed=21, shift=world.fog)[0])
QUICK = Settings(milestones=(64,))


def send(cloud, bundle, frames, device="simulated"):
    sent = [upload.encode() for upload in uploads_of(bundle, frames)]
    for data in sent:
        cloud.upload(data, device)
    return sent


def versions(cloud):
    return [condition.version for condition in cloud.catalogue.conditions()]


def test_forgetting_a_device_erases_its_bytes_and_only_its_own(bundle, cloud):
    devices.enroll(cloud.database, "gate")
    private = send(cloud, bundle, NIGHT[:20], "gate")
    kept = send(cloud, bundle, FOG[:20], "yard")
    cloud.work(0)
    operator = Database(cloud.database.folder)
    assert devices.forget(operator, "gate") == 20
    on_disk = b"".join(path.read_bytes() for path in cloud.database.folder.iterdir())
    assert any(data[-64:] in on_disk for data in kept)
    assert not any(data[-64:] in on_disk for data in private)
    cloud.work(0)
    assert len(cloud.catalogue.conditions()) == 1


def test_old_frames_expire_while_their_condition_and_profile_stay(bundle, teacher, tmp_path):
    settings = Settings(milestones=(64, 300), retention=Retention(max_age_s=1000))
    cloud = Cloud(bundle, teacher, tmp_path, 0, settings)
    send(cloud, bundle, NIGHT[:70])
    cloud.work(0)
    cloud.work(2000)
    assert (Uploads(cloud.database).holdings(), versions(cloud)) == ((0, 0, 0, 0), [1])
    send(cloud, bundle, NIGHT[70:80])
    cloud.work(0)
    assert len(Uploads(cloud.database).keys(1)) == 10


def test_the_size_cap_holds_and_falls_on_whoever_stores_most(bundle, teacher, tmp_path):
    cap = 40 * len(uploads_of(bundle, NIGHT[:1])[0].encode())
    settings = Settings(milestones=(999,), retention=Retention(max_bytes=cap))
    cloud = Cloud(bundle, teacher, tmp_path, 0, settings)
    store = Uploads(cloud.database)
    send(cloud, bundle, FOG[:5], "quiet")
    with pytest.raises(TrainerError, match="this device's"):
        send(cloud, bundle, NIGHT[:40], "loud")
    for start in range(40, 160, 3):
        cloud.work(0)
        send(cloud, bundle, NIGHT[start : start + 3], "loud")
        assert store.holdings().bytes <= cap
    assert store.holdings("quiet").frames == 5
    assert (
        store.holdings().bytes
        == cloud.database.query("SELECT sum(length(data)) FROM uploads")[0][0]
    )


def test_a_flood_neither_fills_the_queue_nor_goes_first(bundle, cloud, monkeypatch):
    monkeypatch.setattr(uploads, "MAX_WAITING_PER_DEVICE", 30)
    with pytest.raises(TrainerError) as refusal:
        send(cloud, bundle, NIGHT[:40], "loud")
    assert refusal.value.retry_after_s > 0
    send(cloud, bundle, FOG[:4], "quiet")
    assert [a.device for a in Uploads(cloud.database).waiting(8)] == ["quiet", "loud"] * 4


def test_a_full_and_converged_condition_costs_the_teacher_nothing(bundle, teacher, tmp_path):
    cloud = Cloud(bundle, teacher, tmp_path, 0, Settings((40,), clusters=memory.Settings(48)))
    send(cloud, bundle, NIGHT[:200])
    cloud.work(0)
    assert cloud.activity.labelled <= 56
    assert Uploads(cloud.database).holdings().frames == 48


def test_a_device_that_invents_conditions_displaces_only_its_own(bundle, teacher, tmp_path):
    cloud = Cloud(bundle, teacher, tmp_path, 0, Settings(clusters=memory.Settings(max_clusters=6)))
    send(cloud, bundle, NIGHT[:10], "sound")
    send(cloud, bundle, FOG[:10], "sound")
    rng = np.random.default_rng(0)
    for _ in range(40):
        low = rng.integers(0, 200, 3)
        frame = rng.integers(low, low + rng.integers(2, 55, 3), NIGHT[0].shape).astype(np.uint8)
        cloud.work(0)
        send(cloud, bundle, [frame], "broken")
    cloud.work(0)
    conditions = cloud.catalogue.conditions()
    assert len(conditions) == 6
    assert not any(condition.retired for condition in conditions)
    assert Uploads(cloud.database).holdings("sound").frames == 20


@pytest.fixture(scope="module")
def beside(bundle, backend, teacher):
    tests, labels = world.stream(600, seed=22, shift=world.night)

    def accuracy(*broken):
        return np.mean(neighbour.answers(bundle, backend, teacher, NIGHT, tests, *broken) == labels)

    return accuracy, accuracy()


@pytest.mark.parametrize(
    ("kind", "head_start"), [("one class", 0), ("one class", 400), ("garbage", 0)]
)
def test_a_broken_neighbour_costs_a_sound_device_little(bundle, beside, kind, head_start):
    """600 frames resolve about 3 points. `acclimate bench fleet` measures it on photos."""
    frames = world.stream(500, 23, world.night, classes=[3])[0]
    if kind == "garbage":
        frames = np.random.default_rng(0).integers(0, 256, frames.shape, np.uint8)
    accuracy, alone = beside
    assert accuracy(uploads_of(bundle, frames, claimed=NIGHT), head_start) >= alone - 0.03


def test_stored_frames_teach_an_upgraded_model(bundle, teacher, tmp_path):
    old = Cloud(bundle, teacher, tmp_path, 0, QUICK)
    send(old, bundle, NIGHT[:70])
    old.work(0)
    old.close()
    header = structs.replace(bundle.header, model_id="upgraded")
    new = Cloud(Bundle(header, bundle.tensors), teacher, tmp_path, 0, QUICK)
    assert versions(new) == [0]
    new.work(0)
    assert (versions(new), new.activity.labelled) == ([1], 0)


def test_a_decayed_frame_is_dropped_and_training_goes_on(bundle, teacher, tmp_path):
    cloud = Cloud(bundle, teacher, tmp_path, 0, QUICK)
    decay = "UPDATE uploads SET data = zeroblob(length(data)) WHERE key = ?"
    send(cloud, bundle, NIGHT[:20])
    cloud.database.query(decay, 1)
    cloud.work(0)
    cloud.database.query(decay, 2)
    send(cloud, bundle, NIGHT[20:80])
    cloud.work(0)
    assert versions(cloud) == [1]


def test_a_failing_round_does_not_hold_up_other_conditions(bundle, teacher, tmp_path, monkeypatch):
    run = workers.run_round
    monkeypatch.setattr(
        workers, "run_round", lambda b, x, c: 1 / 0 if x.header.condition == "c1" else run(b, x, c)
    )
    cloud = Cloud(bundle, teacher, tmp_path, 0, QUICK)
    send(cloud, bundle, FOG)
    send(cloud, bundle, NIGHT[:70])
    cloud.work(0)
    assert (versions(cloud), cloud.activity.rounds["failed"]) == ([0, 1], 1)


def test_a_round_on_frames_that_were_erased_meanwhile_is_discarded(
    bundle, teacher, tmp_path, monkeypatch
):
    cloud, run = Cloud(bundle, teacher, tmp_path, 0, replace(QUICK, quiet_s=1e9)), workers.run_round

    def interrupted(*arguments):
        Uploads(cloud.database).erase("gate")
        return run(*arguments)

    monkeypatch.setattr(workers, "run_round", interrupted)
    send(cloud, bundle, NIGHT[:35], "gate")
    send(cloud, bundle, NIGHT[35:70], "yard")
    cloud.work(0)
    assert (versions(cloud), cloud.activity.rounds["discarded"]) == ([0], 1)


def test_a_backup_serves_with_the_same_key_and_frames(bundle, cloud, tmp_path):
    send(cloud, bundle, NIGHT[:5])
    cloud.database.back_up(tmp_path / "copy")
    copy = Database(tmp_path / "copy", create=False)
    assert (copy.signing_key, Uploads(copy).holdings().frames) == (cloud.database.signing_key, 5)
    with pytest.raises(TrainerError, match="already holds"):
        cloud.database.back_up(tmp_path / "copy")


def test_a_second_trainer_on_one_state_is_refused(cloud):
    with (
        sole_trainer(cloud.database),
        pytest.raises(TrainerError, match="another `acclimate serve`"),
        sole_trainer(cloud.database),
    ):
        pass


def test_a_state_of_version_1_opens_whole(bundle, teacher, tmp_path):
    data = uploads_of(bundle, NIGHT[:1])[0].encode()
    old = sqlite3.connect(tmp_path / "trainer.sqlite", isolation_level=None)
    old.executescript(schema.STEPS[0] + "PRAGMA user_version = 1")
    old.execute("INSERT INTO settings VALUES ('key', ?)", [bytes(32)])
    old.execute(
        "INSERT INTO uploads (digest, device, received, data) VALUES (1, 'a', 0, ?)", [data]
    )
    old.close()
    cloud = Cloud(bundle, teacher, tmp_path, 0)
    cloud.work(0)
    assert cloud.database.signing_key == bytes(32)
    assert Uploads(cloud.database).holdings("a") == (1, len(data), 0, 0)
