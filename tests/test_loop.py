"""Devices and a trainer together, in simulation."""

import shutil
from dataclasses import replace

import msgspec
import numpy as np
import pytest

import world
from acclimate import FormatError
from acclimate.bench.simulation import Cloud, Device
from acclimate.cloud import catalogue, memory
from acclimate.cloud.trainer import Settings
from acclimate.device.selection import BUDGET
from acclimate.formats import signing
from acclimate.formats.descriptor import describe
from acclimate.formats.profile import Profile
from acclimate.formats.upload import Upload
from world import serve

NIGHT = world.stream(800, seed=13, shift=world.night)[0]
TEST, LABELS = world.stream(300, seed=14, shift=world.night)


class Counting:
    def __init__(self, teacher):
        self.name, self.logits, self.frames = teacher.name, teacher.logits, 0
        self._teacher = teacher

    def features(self, frames):
        self.frames += len(frames)
        return self._teacher.features(frames)


@pytest.fixture(scope="module")
def learned(bundle, backend, teacher, tmp_path_factory):
    """The state of a trainer and a device after one night, and how that night went."""
    folder, counting = tmp_path_factory.mktemp("learned"), Counting(teacher)
    cloud = Cloud(bundle, counting, folder / "cloud", seed=0)
    device = Device(bundle, backend, cloud, folder / "device")
    serve(device, NIGHT)
    answers, _ = serve(device, TEST, private=True)
    device.close()
    cloud.close()
    return folder, np.mean(answers == LABELS), device.uplink.uploaded_frames, counting.frames


@pytest.fixture
def fleet(learned, bundle, teacher, tmp_path):
    """That trainer, restarted on a copy of its state."""
    shutil.copytree(learned[0], tmp_path, dirs_exist_ok=True)
    counting = Counting(teacher)
    cloud = Cloud(bundle, counting, tmp_path / "cloud", seed=0)
    assert counting.frames == 0
    yield cloud
    cloud.close()


def publish(cloud, bundle, change):
    """Publish an altered copy of c1's live profile as its next version."""
    condition = cloud.catalogue.conditions()[0]
    live = Profile.decode(cloud.catalogue.live_profile(condition), bundle)
    header = msgspec.structs.replace(live.header, version=condition.version + 1)
    data = Profile(header, change(live.parameters)).encode(bundle)
    cloud.catalogue.add_profile(condition.number, header.version, data, 0, (0, 0))
    cloud.catalogue.publish()
    return header.version


def test_the_trainer_beats_the_device_alone_within_the_budget(learned, new_device):
    _, accuracy, uploads, taught = learned
    alone = new_device()
    serve(alone, NIGHT[:200])
    assert 1 - accuracy < 0.7 * np.mean(serve(alone, TEST)[0] != LABELS)
    assert taught == uploads <= BUDGET


@pytest.mark.parametrize("private_every", [3, 1000])
def test_uploads_begin_with_the_frames_that_opened_the_condition(
    cloud, new_device, monkeypatch, private_every
):
    sent, device = [], new_device(cloud)
    monkeypatch.setattr(cloud, "upload", lambda data: sent.append(Upload.decode(data)))
    serve(device, world.stream(40, seed=15)[0])
    private = np.arange(128) % private_every == private_every - 1
    for frame, withheld in zip(NIGHT, private, strict=False):
        device.serve(frame, private=withheld)
    looks = [tuple(describe(frame).descriptor.tolist()) for frame in NIGHT[:128]]
    rows = [looks.index(upload.header.frame_descriptor) for upload in sent]
    assert rows[0] == 0
    assert not private[rows].any()
    assert len(set(rows)) == len(rows) >= max(64, 0.95 * (~private[: rows[-1]]).sum())


def test_a_second_device_gets_the_profile_without_uploading(learned, fleet, new_device):
    device = new_device(fleet)
    serve(device, NIGHT[:64])
    answers, names = serve(device, TEST)
    assert names[-1] == "c1"
    assert np.mean(answers == LABELS) >= learned[1] - 0.02
    assert device.uplink.uploaded_frames <= 16


def test_a_restarted_device_has_its_profile_with_no_link(fleet, new_device, tmp_path):
    assert set(serve(new_device(None, tmp_path / "device"), TEST[:30])[1][8:]) == {"c1"}


def test_profiles_reach_a_device_with_no_link_by_file(
    fleet, bundle_path, new_device, cli, tmp_path
):
    state, old, new = tmp_path / "offline", tmp_path / "old", tmp_path / "new"
    token, stranger = (
        signing.Token("0" * 32, key).encode() for key in (fleet.key, signing.public_key(bytes(32)))
    )

    def bring(file, **options):
        return cli("import-profiles", bundle_path, file, "--state", state, **options)

    cli("fleet", "export", "--state", fleet.database.folder, "--out", old)
    assert "trusts no trainer" in bring(old, status=1).stderr
    assert "signature" in bring(old, status=1, ACCLIMATE_TOKEN=stranger).stderr
    assert "1 profile" in bring(old, ACCLIMATE_TOKEN=token).stdout
    assert serve(new_device(None, state), TEST[:60])[1][-1] == "c1"
    catalogue.roll_back(fleet.database, "c1")
    new.write_bytes(fleet.catalogue.pack().encode())
    bring(new)
    assert "older" in bring(old, status=1).stderr


def test_rollback_reaches_devices_and_pauses_training(fleet, new_device, tmp_path):
    device = new_device(fleet, tmp_path / "device")
    for version in range(fleet.catalogue.conditions()[0].version, 0, -1):
        serve(device, TEST[:40])
        assert device.adapter.bank.conditions[0].profile == ("c1", version)
        assert catalogue.roll_back(fleet.database, "c1")[1] == version
    assert set(serve(device, NIGHT[:300])[1][100:]) == {"local-1"}
    assert fleet.catalogue.conditions()[0].version == 0
    catalogue.resume(fleet.database, "c1")
    assert serve(device, NIGHT[:100])[1][-1] == "c1"


def test_a_collapsed_profile_is_dropped(fleet, bundle, new_device):
    last = bundle.header.network.channel_stages() == 4
    version = publish(fleet, bundle, lambda p: replace(p, gamma=np.where(last, 0, p.gamma)))
    device = new_device(fleet)
    answers, names = serve(device, TEST)
    assert "c1" in names
    assert device.adapter.bank.conditions[0].rejected == [("c1", version)]
    assert np.mean(answers[-60:] == LABELS[-60:]) > 0.4


@pytest.mark.parametrize("attack", ["unsigned", "altered", "other-key", "old-version"])
def test_a_bad_profile_is_refused_and_the_good_one_stays(
    fleet, bundle, new_device, tmp_path, monkeypatch, attack
):
    device = new_device(fleet, tmp_path / "device")
    version = publish(fleet, bundle, lambda parameters: parameters)
    good = fleet.profile("c1", version)
    bad = {
        "unsigned": good[:-64],
        "altered": good[:500] + bytes([good[500] ^ 1]) + good[501:],
        "other-key": signing.sign(good[:-64], bytes(32)),
        "old-version": fleet.profile("c1", version - 1),
    }
    monkeypatch.setattr(fleet, "profile", lambda *_: bad[attack])
    with pytest.raises(FormatError):
        device.uplink.sync()
    assert serve(device, TEST[:20])[1][-1] == "c1"
    assert device.adapter.bank.conditions[0].profile == ("c1", version - 1)


def test_an_old_manifest_cannot_be_replayed(fleet, new_device, monkeypatch):
    device, old = new_device(fleet), fleet.manifest(0)
    catalogue.roll_back(fleet.database, None)
    device.uplink.sync()
    monkeypatch.setattr(fleet, "manifest", lambda _: old)
    with pytest.raises(FormatError, match="older"):
        device.uplink.sync()


def test_merging_clusters_keeps_their_profiles_live(bundle, teacher, new_device, tmp_path):
    settings = Settings(milestones=(64,), clusters=memory.Settings(max_clusters=2))
    cloud = Cloud(bundle, teacher, tmp_path, 0, settings)
    device = new_device(cloud)
    for seed, shift in enumerate((world.night, world.fog, lambda frames, _: 255 - frames)):
        serve(device, world.stream(260, seed, shift)[0])
    assert [c.retired for c in cloud.catalogue.conditions()][:2] == [True, True]
    assert serve(new_device(cloud), TEST[:64])[1][-1] == "c1"


def test_a_teacher_that_knows_nothing_gets_nothing_published(bundle, new_device, tmp_path):
    class Guesser:
        name, rng = "guesser", np.random.default_rng(0)

        def features(self, frames):
            return self.rng.normal(0, 3, (len(frames), len(world.CLASSES))).astype(np.float32)

        def logits(self, features, diversity=0):
            return features

    cloud = Cloud(bundle, Guesser(), tmp_path, 0, Settings(milestones=(96,)))
    _, names = serve(new_device(cloud), NIGHT[:300])
    (condition,) = cloud.catalogue.conditions()
    assert condition.trained_on >= 96
    assert (condition.version, names[-1]) == (0, "local-1")
