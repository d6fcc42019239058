"""The guide, on an untrained ViT: its tokens still hold each patch's pixels."""

import numpy as np
import pytest
import ray.cloudpickle
import torch

import world
from acclimate.cloud import distillation, guide
from acclimate.cloud.crops import Crops
from acclimate.cloud.guide import Guide
from acclimate.cloud.student import Student
from acclimate.formats.network import STAGES

FRAMES = world.stream(48, seed=81)[0]


@pytest.fixture
def fitted(bundle, vit):
    return Guide.fit(bundle, vit, world.stream(128, seed=80)[0])


@pytest.mark.parametrize("side", [96, 160, 224])
def test_a_cell_is_placed_on_the_pixel_that_its_crop_shows_there(side):
    coordinates = np.stack(np.meshgrid(np.arange(side), np.arange(side)), axis=-1)
    frames = np.stack([coordinates] * 12)
    crops = Crops.draw(frames, np.random.default_rng(side))
    assert 0 < crops.mirrored.sum() < len(frames)
    places = (crops.centres(crops.side // 16) + 1) * side / 2 - 0.5
    np.testing.assert_allclose(places, crops.cut(frames)[:, ::16, ::16], atol=1e-3)


def test_it_labels_as_its_teacher_does(fitted, vit):
    np.testing.assert_allclose(fitted.features(FRAMES), vit.features(FRAMES), atol=0.05)


def test_another_kind_of_teacher_gives_no_guide(bundle, teacher):
    assert Guide.fit(bundle, teacher, FRAMES) is None


def test_tokens_foretell_the_features_of_their_own_frame(bundle, fitted):
    crops, tokens = Crops.draw(FRAMES, np.random.default_rng(0)), fitted.tokens(FRAMES)
    maps = Student(bundle, bundle.source).stages(crops.cut(FRAMES))[guide.STAGE]
    own, other = (fitted.likeness(maps, t, crops).mean() for t in (tokens, tokens.roll(1, 0)))
    assert own > other + 0.1


def test_a_labelled_frame_costs_no_second_pass_until_it_is_crowded_out(fitted, vit, monkeypatch):
    monkeypatch.setattr(guide, "_KEPT_FRAMES", 32)
    passes = []
    vit.model.patch_embed.register_forward_hook(lambda *io: passes.extend(io[-1]))
    fitted.features(FRAMES)
    kept = fitted.tokens(FRAMES[16:])
    assert len(passes) == len(FRAMES)
    both = fitted.tokens(FRAMES)
    assert len(passes) == len(FRAMES) + 16
    torch.testing.assert_close(both[16:] - both[16], kept - kept[0], atol=0.02, rtol=0)


def test_a_round_follows_it_even_after_a_journey_to_a_worker(bundle, teacher, fitted):
    frames, _ = world.stream(96, 70, world.night, classes=[0, 1, 2, 3, 4, 6])
    answers, likeness = teacher.logits(teacher.features(frames)), []
    crops = Crops.draw(frames, np.random.default_rng(1))
    for given in (None, ray.cloudpickle.loads(ray.cloudpickle.dumps(fitted))):
        settings, rng = distillation.Settings(max_steps=20, guide=given), np.random.default_rng(0)
        trained = distillation.distil(bundle, bundle.source, frames, answers, STAGES, settings, rng)
        maps = Student(bundle, trained).stages(crops.cut(frames))[guide.STAGE]
        likeness.append(fitted.likeness(maps, fitted.tokens(frames), crops).mean())
    assert likeness[1] > likeness[0] + 0.01
