import numpy as np
import pytest
import torch

import world
from acclimate.cloud import distillation
from acclimate.cloud.muon import Muon, size
from acclimate.cloud.student import Student
from acclimate.formats.network import STAGES


@pytest.mark.parametrize("shape", [(8, 4, 3, 3), (32, 8, 1, 1)])
def test_a_muon_step_descends_evenly_and_at_its_rate(shape):
    generator = torch.Generator().manual_seed(0)
    start, gradient = torch.randn(2, *shape, generator=generator)
    gradient[0] *= 30
    weight = start.clone(memory_format=torch.channels_last)
    muon = Muon([weight], rate=0.1)
    (weight * gradient).sum().backward()
    muon.step(0.5)
    step = weight.detach() - start
    singular = torch.linalg.svdvals(step.flatten(1))
    assert size(step) == pytest.approx(0.05 * size(start), rel=1e-3)
    assert singular.max() < 2 * singular.min()
    assert (step * gradient).sum() < 0


def test_a_weight_with_no_gradient_stays():
    weight = torch.ones(4, 4, 3, 3)
    muon = Muon([weight], rate=0.1)
    (0 * weight).sum().backward()
    muon.step(1)
    assert (weight == 1).all()


def test_alignment_teaches_a_class_that_the_frames_lack(bundle, teacher):
    frames, _ = world.stream(96, 70, world.night, classes=[0, 1, 2, 3, 4, 6])
    tests, labels = world.stream(200, 71, world.night)
    answers, rng = teacher.logits(teacher.features(frames)), np.random.default_rng(0)
    assert not distillation.covers(answers.argmax(axis=1), len(world.CLASSES))
    trained = distillation.distil(
        bundle, bundle.source, frames, answers, STAGES, distillation.Settings(), rng
    )
    before, after = (
        Student(bundle, parameters).logits(tests).argmax(axis=1) == labels
        for parameters in (bundle.source, trained)
    )
    unseen = np.isin(labels, (5, 7))
    assert after.mean() > before.mean() + 0.3
    assert after[unseen].mean() > before[unseen].mean()
