"""Quick versions of the benchmarks, with the pretrained ResNet-18 on real photos."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from acclimate.bench.simulation import Cloud, Device, RememberingBackend
from acclimate.bench.streams import Streams, shots
from acclimate.bench.stress import Stress
from acclimate.bench.stress_report import pooled, tables
from acclimate.cloud.compute import normalised
from acclimate.cloud.teachers import load_teacher
from acclimate.formats import profile, signing
from acclimate.formats.bundle import Bundle
from acclimate.formats.descriptor import SIZE
from acclimate_export import load_model


@pytest.fixture(scope="module")
def bundle(cli, data, tmp_path_factory):
    path = tmp_path_factory.mktemp("real") / "resnet18.acclimate"
    reference = data / "reference"
    done = cli("export", "resnet18.tv_in1k", "--reference", reference, "--out", path, "--crop", 1)
    assert "Top-1 agreement" in done.stdout
    return Bundle.load(path)


@pytest.fixture(scope="module")
def backend(bundle):
    return RememberingBackend(bundle)


@pytest.fixture(scope="module")
def teacher(bundle):
    return load_teacher(bundle)


@pytest.fixture(scope="module")
def streams(bundle, data):
    return Streams.load(data, bundle.header, seed=2)


@pytest.fixture
def gains(bundle, backend):
    """Plays a stream. Returns the points gained over frozen, by group."""

    def play(stream, cloud=None):
        device, rows = Device(bundle, backend, cloud), {}
        for shot in stream:
            frame = shot.view.pixels(bundle.header.recipe)
            output = device.serve(frame, private=shot.private).output
            if shot.group and (shot.private or cloud is None):
                ours, frozen = (o[0].argmax() for o in (output, backend.source(frame)))
                gain = int(ours == shot.view.label) - int(frozen == shot.view.label)
                rows.setdefault(shot.group, []).append(gain)
        device.close()
        return {group: 100 * np.mean(row) for group, row in rows.items()}

    return play


def test_int8_agrees_with_pytorch_on_clean_photos(bundle, backend, streams):
    recipe, module = bundle.header.recipe, load_model("resnet18.tv_in1k").module
    frames = np.stack([view.pixels(recipe) for view in streams.private])
    with torch.no_grad():
        batches = normalised(frames, recipe.mean, recipe.deviation).cpu().split(20)
        expected = torch.cat([module(batch) for batch in batches]).argmax(1).numpy()
    assert bundle.header.precision == "int8"
    assert np.mean([backend.source(frame)[0].argmax() for frame in frames] == expected) >= 0.96


def test_profiles_are_small_even_if_every_number_changes(bundle):
    rng, source = np.random.default_rng(0), bundle.source
    names = ("gamma", "beta", "mean", "variance")
    changed = {k: getattr(source, k) * rng.uniform(0.1, 3, len(source.mean)) for k in names}
    convs = [conv for conv in bundle.header.network.convs if conv.stage in (1, 2)]
    header = profile.Header(bundle.header.model_id, "c1", 1, tuple(rng.random(SIZE).tolist()), 5)
    for deltas, limit in (({}, 40e3), ({c.name: rng.normal(size=c.shape) for c in convs}, 1e6)):
        data = profile.Profile(header, replace(source, **changed, deltas=deltas)).encode(bundle)
        assert len(signing.sign(data, bytes(32))) <= limit


def test_clean_streams_lose_nothing_and_upload_nothing(bundle, backend, teacher, data, tmp_path):
    record = Stress(bundle, backend, teacher, data, seed=2).run("clean", tmp_path)
    for modes in record.answers.values():
        for answers in modes.values():
            assert np.mean([answer.right - answer.frozen_right for answer in answers]) >= -0.01
    uploads, frames = record.ratios["uploads per clean frame, settled"]
    assert uploads <= 0.01 * frames
    assert "| clean, one class |" in tables(pooled([record]))


def test_on_snow_the_device_gains_and_the_trainer_gains_more(
    bundle, teacher, streams, gains, tmp_path
):
    stream = streams.mixed("snow", 5, "snow", 256)
    alone = gains(stream)["snow"]
    assert alone >= 12
    assert gains(stream, Cloud(bundle, teacher, tmp_path, seed=0))["snow"] >= alone + 3


def test_a_corrupted_run_of_one_class_gains_and_later_classes_do_not_lose(streams, gains):
    """Four classes that do gain. Not all do: the stress benchmark pools the ten."""
    results = [gains(stream) for stream in replace(streams, seed=0).runs(1, "snow", 5, "run")]
    assert np.mean([result["run"] for result in results]) >= 3
    assert np.mean([result["run, then others"] for result in results]) >= -1


def test_hard_streams_end_no_worse_than_frozen(streams, gains):
    short = replace(streams, private=streams.private[:100])
    for stream in (short.alternating(1), short.one_scene()[4000:], short.covered()):
        for group, gain in gains(stream).items():
            assert gain >= -1, group


@pytest.mark.parametrize("shift", ["low_light", "haze", "infrared", "smeared_lens", "colour_cast"])
def test_camera_shifts_are_helped(streams, gains, shift):
    scored = shots(streams.private, shift, 5, shift)
    assert gains(shots(streams.public[:64], shift) + scored)[shift] > 0
