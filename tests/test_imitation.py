import cv2
import numpy as np
import pytest
import torch

import world
from acclimate.cloud import distillation
from acclimate.cloud.imitation import Imitation
from acclimate.cloud.student import Student, cells
from acclimate.cloud.trainer import Settings
from acclimate.formats.network import STAGES

HOME, OTHERS = (world.stream(128, seed)[0] for seed in (90, 91))


def blurred(frames):
    return np.stack([cv2.GaussianBlur(frame, (0, 0), 2) for frame in frames])


def hazy(frames):
    return (0.2 * frames + 150).round().astype(np.uint8)


def noisy(frames):
    noise = np.random.default_rng(0).normal(0, 30, frames.shape)
    return (frames + noise).clip(0, 255).astype(np.uint8)


def pairs_for(frames, home=HOME):
    return Imitation(home, frames, np.random.default_rng(0)).draw(32)


def gap(first, second):
    return np.std(first.astype(float) - second)


@pytest.mark.parametrize("shift", [blurred, hazy])
def test_a_filter_is_recovered_from_other_pictures(shift):
    clean, imitated = pairs_for(shift(OTHERS))
    assert gap(imitated, shift(clean)) < 0.35 * gap(clean, shift(clean))


def test_noise_is_taken_over_at_its_strength():
    clean, imitated = pairs_for(noisy(OTHERS))
    assert gap(imitated, clean) == pytest.approx(gap(noisy(clean), clean), rel=0.2)


def test_home_is_imitated_by_itself():
    clean, imitated = pairs_for(OTHERS)
    assert gap(imitated, clean) < 0.15 * clean.std()


@pytest.mark.filterwarnings("error")
def test_a_few_blank_frames_give_blank_imitations():
    imitated = pairs_for(np.full_like(OTHERS[:3], 40), HOME[:5]).imitated
    np.testing.assert_allclose(imitated, 40, atol=2)


def test_reference_images_of_one_class_are_not_imitated(bundle, teacher):
    narrow = world.stream(64, 92, classes=[3])[0]
    chosen = [Settings().informed(bundle, teacher, home)[1].training for home in (HOME, narrow)]
    assert [settings.home is not None for settings in chosen] == [True, False]


def test_it_brings_real_frames_nearer_to_their_clean_twins(bundle, teacher):
    frames, _ = world.stream(96, 70, world.night, classes=[0, 1, 2, 3, 4, 6])
    answers, likeness = teacher.logits(teacher.features(frames)), []

    def seen(parameters, shift):
        return cells(Student(bundle, parameters).stages(world.stream(64, 71, shift)[0])[3]).ravel()

    for home in (None, HOME):
        settings, rng = distillation.Settings(max_steps=30, home=home), np.random.default_rng(0)
        trained = distillation.distil(bundle, bundle.source, frames, answers, STAGES, settings, rng)
        twins = seen(trained, world.night), seen(bundle.source, None)
        likeness.append(torch.cosine_similarity(*twins, dim=0))
    assert likeness[1] > likeness[0] + 0.02
