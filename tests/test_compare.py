"""The comparison's readers, protocols and command, on small trees of the real layouts."""

import json

import numpy as np
import pytest
from typer.testing import CliRunner

import world
from acclimate import InputError
from acclimate.bench.compare import datasets, methods, protocols
from acclimate.bench.compare.datasets import Selection
from acclimate.cli import app


def class_folders(root, count=21, shift=None, names=world.CLASS_IDS, classes=None):
    frames, labels = world.stream(count, 60, shift, classes)
    for label in np.unique(labels):
        world.write_folder(root / names[label], frames[labels == label])
    return root


@pytest.fixture
def read(bundle, backend, tmp_path):
    def domains(root, **wanted):
        found = datasets.read(root, bundle.header, Selection(**wanted), tmp_path / "cache")
        answers = [backend.source(frame).probabilities.argmax() for frame in found[0].frames()]
        assert np.mean(answers == found[0].labels) > 0.8, "frames and labels are out of step"
        return found

    return domains


@pytest.mark.parametrize("group", ["", "weather"])
def test_imagenet_c(read, tmp_path, group):
    for name in ("fog", "snow"):
        class_folders(tmp_path / "c" / group / name / "4")
        class_folders(tmp_path / "c" / group / name / "5", shift=world.night)
    snow, fog = read(tmp_path / "c", severity=4)
    assert (snow.name, fog.name) == ("snow", "fog")
    assert np.array_equal(snow.labels, fog.labels)


def test_cifar_c(read, tmp_path):
    frames, labels = world.stream(70, 61)
    np.save(tmp_path / "labels.npy", np.tile(labels, 5).astype(np.uint8))
    np.save(tmp_path / "fog.npy", np.concatenate([frames * (level == 2) for level in range(5)]))
    assert [(d.name, len(d.labels)) for d in read(tmp_path, severity=3)] == [("fog", 40)]
    with pytest.raises(InputError, match="domains here are: fog"):
        read(tmp_path, names=["snow"])


def test_imagenet_r_answers_among_its_own_classes(read, tmp_path):
    (domain,) = read(class_folders(tmp_path / "imagenet-r", classes=[1, 4]))
    assert domain.classes.tolist() == [1, 4]


def test_domainnet(read, tmp_path):
    for style in ("sketch", "clipart"):
        class_folders(tmp_path / "net" / style, names=world.CLASSES)
    assert [domain.name for domain in read(tmp_path / "net")] == ["clipart", "sketch"]


def test_a_plain_folder_gets_the_corruptions_and_keeps_its_tuning_photos_apart(bundle, tmp_path):
    photos = class_folders(tmp_path / "photos")
    report, tuning = (
        datasets.read(photos, bundle.header, Selection(tuning=side), tmp_path)
        for side in (False, True)
    )
    assert [domain.name for domain in report] == list(datasets.CORRUPTIONS)
    seen = [frame.tobytes() for side in (report, tuning) for frame in side[-1].frames()]
    assert len(set(seen)) == len(seen) == 21


def test_ptta_plays_every_frame_once_a_visit_with_classes_in_runs():
    labels, rng = np.arange(2000) % 10, np.random.default_rng(0)
    domains = [datasets.Domain(name, labels, None) for name in ("fog", "motion_blur")]
    segments = protocols.practical(domains, 10, rng, visits=2)
    assert [s.domain.name for s in segments] == ["motion_blur", "fog"] * 2
    assert not np.array_equal(segments[0].rows, segments[2].rows)
    for segment in segments:
        assert sorted(segment.rows) == list(range(2000))
        assert np.mean(np.diff(labels[segment.rows]) == 0) > 0.9
        assert sorted(segment.rows[segment.private]) == list(range(0, 2000, 5))


def test_video_holds_each_photo_for_a_few_shaken_frames():
    frames = world.stream(200, 62)[0]
    domain = datasets.Domain("fog", np.arange(200), None)
    (segment,) = protocols.video([domain], np.random.default_rng(0))
    assert np.count_nonzero(np.diff(segment.rows)) == 199
    assert 5 < len(segment.rows) / 200 < 7
    moved, still = segment.moved(frames, np.arange(50)), frames[segment.rows[:50]]
    assert np.mean((moved == still).all(axis=(1, 2, 3))) < 0.2
    for frame, photo, shake in zip(moved, still, segment.shakes, strict=False):
        assert np.array_equal(frame[3:-3, 3:-3], np.roll(photo, shake, axis=(0, 1))[3:-3, 3:-3])
    ramps = np.broadcast_to(np.arange(64, dtype=np.uint8)[:, None, None], frames.shape)
    assert np.abs(np.diff(segment.moved(ramps, np.arange(50)).astype(int), axis=1)).max() == 1


def test_descriptors_tell_unlike_domains_apart_and_not_like_ones(bundle_path, tmp_path):
    def whitened(root, *shifts):
        for name, shift in zip(("fog", "snow"), shifts, strict=True):
            class_folders(root / name / "5", 70, shift)
        command = ["bench", "descriptors", str(bundle_path), str(root), "--results", str(tmp_path)]
        return CliRunner().invoke(app, command, catch_exceptions=False).stdout.splitlines()[-1]

    assert "100% from 1," in whitened(tmp_path / "unlike", world.fog, world.night)
    assert "50% from 1," in whitened(tmp_path / "like", world.fog, world.fog)


def test_the_command_reports_and_resumes(bundle_path, teacher, tmp_path, monkeypatch):
    monkeypatch.setattr("acclimate.cloud.teachers.load_teacher", lambda *_: teacher)
    tree = class_folders(tmp_path / "c" / "fog" / "5", 700, world.night).parents[1]
    command = ["bench", "compare", str(bundle_path), str(tree), "--results", str(tmp_path)]
    command += ["--method=frozen", "--method=acclimate"]
    first = CliRunner().invoke(app, command, catch_exceptions=False)
    (folder,) = tmp_path.glob("continual-*")
    frozen, ours = json.loads((folder / "summary.json").read_text())["methods"].values()
    assert ours["never_uploaded_accuracy"] > frozen["never_uploaded_accuracy"] + 0.2
    assert ours["uploaded_bytes"] > 0 == frozen["uploaded_bytes"]
    assert (folder / "plot.png").read_bytes().startswith(b"\x89PNG")
    monkeypatch.setitem(methods.METHODS, "acclimate", None)
    assert CliRunner().invoke(app, command, catch_exceptions=False).stdout == first.stdout
