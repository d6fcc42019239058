"""The published methods, on the small world. Each test checks what is particular to one."""

import numpy as np
import pytest
import torch

import world
from acclimate.bench.baselines import base, caa
from acclimate.bench.baselines.caa.distillation import Distiller, TinyViT
from acclimate.bench.baselines.caa.drift import DriftDetector
from acclimate.bench.baselines.caa.teacher import AdaptingTeacher
from acclimate.bench.baselines.hosts import pools
from acclimate.bench.baselines.moving_norm import MovingNorm
from acclimate.bench.baselines.rdumb import RDumb
from acclimate.bench.compare.methods import METHODS, Kit
from acclimate.cloud.memory import Sample

FOG, LABELS = world.stream(64 * 24, seed=50, shift=world.fog)
BATCHES = np.split(FOG, 24)


@pytest.fixture
def kit(bundle, teacher, tmp_path):
    torch.manual_seed(0)
    return Kit(bundle, lambda: teacher, tmp_path, reference=world.stream(128, seed=51)[0])


def last_accuracy(method, count):
    answers = [method(batch).argmax(axis=1) for batch in BATCHES[:count]]
    return np.mean(np.concatenate(answers[-2:]) == LABELS[64 * (count - 2) : 64 * count])


@pytest.mark.parametrize("name", ["bn", "tent", "eta", "roid", "cema"])
def test_a_method_wins_back_what_fog_costs(kit, name):
    frozen = last_accuracy(METHODS["frozen"](kit), 4)
    assert last_accuracy(METHODS[name](kit), 4) > frozen + 0.2


@pytest.mark.parametrize("name", ["rotta", "rotta-mcm", "petta", "resitta-mcm"])
def test_a_host_learns_from_a_bounded_memory(kit, name):
    host, frozen = METHODS[name](kit), METHODS["frozen"](kit)
    for batch in BATCHES[:4]:
        host(np.concatenate([batch[:32], kit.reference[:32]]))
    assert not np.allclose(host(BATCHES[4][:8]), frozen(BATCHES[4][:8]), atol=0.05)
    assert len(host.memory.clusters) == (2 if name.endswith("mcm") else 1)
    assert all(len(cluster) <= 64 for cluster in host.memory.clusters)


@pytest.mark.parametrize("name", ["tent", "eta"])
def test_a_batch_is_answered_before_it_is_learned_from(kit, name):
    method, plain = METHODS[name](kit), METHODS["bn"](kit)(BATCHES[0])
    np.testing.assert_allclose(method(BATCHES[0]), plain, atol=1e-4)
    assert not np.array_equal(method(BATCHES[0]), plain)


def test_rdumb_forgets_on_schedule(kit):
    method = RDumb(kit.student(), interval=2)
    first, _, third = (method(BATCHES[0]) for _ in range(3))
    np.testing.assert_allclose(third, first, atol=1e-4)


def test_lame_pulls_a_run_together(kit):
    run = world.stream(64, 52, world.night, classes=[2])[0]
    lame, frozen = (np.bincount(METHODS[n](kit)(run).argmax(1)).max() for n in ("lame", "frozen"))
    assert lame > frozen or frozen == 64


def test_only_cema_on_batch_statistics_follows_a_change_that_it_does_not_upload(kit):
    def accuracy(name):
        method, withheld = METHODS[name](kit), np.ones(64, bool)
        method(world.stream(64, seed=30)[0], withheld)
        return np.mean(method(BATCHES[0], withheld).argmax(axis=1) == LABELS[:64])

    assert accuracy("cema-batch-statistics") > accuracy("cema") + 0.2


def test_private_frames_never_reach_a_cloud(kit, vit):
    for method in (
        METHODS["cema"](kit),
        caa.Caa(kit.student(), AdaptingTeacher(vit), caa.Pieces()),
    ):
        method(BATCHES[0], np.ones(64, bool))
        assert method.costs.uploads == 0
    method(BATCHES[1], np.arange(64) < 13)
    assert method.costs.uploads == 32


def test_renormalisation_changes_the_gradient_and_not_the_output():
    value, outputs, gradients = torch.randn(8, 3, 4, 4) + 2, [], []
    for renormalise in (False, True):
        norm = MovingNorm(torch.nn.BatchNorm2d(3), 0.1, renormalise=renormalise).train()
        outputs.append(norm(given := value.clone().requires_grad_()))
        gradients.append(torch.autograd.grad(outputs[-1].sum(), given)[0])
    torch.testing.assert_close(*outputs)
    assert gradients[1].abs().max() < 1e-5 < gradients[0].abs().max()


def test_a_moving_norm_at_full_rate_is_batch_normalisation():
    value, weights = torch.randn(2, 8, 3, 4, 4, generator=torch.Generator().manual_seed(0)) + 2
    plain, results = torch.nn.BatchNorm2d(3), []
    for norm in (MovingNorm(plain, 1, renormalise=False).train(), plain):
        inputs = [value.clone().requires_grad_(), *base.affine_terms(norm)]
        output = norm(inputs[0])
        results.append((output, *torch.autograd.grad((output * weights).sum(), inputs)))
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)


def test_rottas_pool_keeps_quotas_and_refuses_a_worse_newcomer():
    pool, point = pools.SinglePool(classes=1000), np.zeros(1)
    rows = [(0, 0.5), (1, 0.5), (0, 0.9), (0, 0.1)]
    evicted = [pool.add(Sample(key, point, *row)).evicted for key, row in enumerate(rows)]
    assert evicted == [[], [], [2], [0]]


def test_uniform_retrieval_draws_evenly_from_all_clusters():
    memory = pools.Mcm().memory()
    for key in range(60):
        memory.add(Sample(key, np.array([float(key >= 50)]), key, 0))
    assert sum(key >= 50 for key in pools.uniform(memory, 16, np.random.default_rng(0))) == 8


@pytest.mark.parametrize(
    ("loss", "distance", "drift"), [(2, 1, 0), (4, 1, 0), (2, 2, 0), (4, 2, 1)]
)
def test_drift_takes_both_a_new_loss_and_new_features(loss, distance, drift):
    detector, rng = DriftDetector(), np.random.default_rng(0)
    assert not any(detector.drifted(rng.normal(2, 0.05), rng.normal(1, 0.1, 64)) for _ in range(16))
    assert detector.drifted(loss, rng.normal(distance, 0.1, 64)) == drift


def test_caas_teacher_is_the_vit_until_masked_views_sharpen_it(vit):
    teacher, frames = AdaptingTeacher(vit), FOG[:16]
    before = teacher(frames, adapt=False).logits
    np.testing.assert_allclose(before.cpu(), vit.logits(vit.features(frames)), atol=0.2)
    for _ in range(3):
        after = teacher(frames, adapt=True).logits
    assert not torch.allclose(before, after, atol=1e-3)
    np.testing.assert_allclose(before.cpu(), vit.logits(vit.features(frames)), atol=0.2)


def test_caas_gate_opens_and_its_rate_drops_once_the_student_agrees(kit, vit):
    student, frames = kit.student(), kit.reference[:32]
    view = AdaptingTeacher(vit)(frames, adapt=False)._replace(logits=4 * student(frames))
    distiller = Distiller(student, student.stages(frames), view, heads=False, align=True)
    assert (distiller.gate, distiller.rate) == (0, 0.03)
    for _ in range(12):
        distiller.step(student.stages(frames), view)
    assert distiller.gate > 0
    assert distiller.rate == 2.5e-4


def test_caa_trains_a_tinyvit(vit):
    """On untrained weights."""
    student = TinyViT("tiny_vit_5m_224", num_classes=8)
    before = [term.detach().clone() for term in base.affine_terms(student)]
    assert caa.Caa(student, AdaptingTeacher(vit), caa.Pieces())(FOG[:32]).shape == (32, 8)
    assert not all(map(torch.equal, before, base.affine_terms(student)))
