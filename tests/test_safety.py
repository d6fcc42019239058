"""The device's defences, on small synthetic streams. test_real_photos.py has the real ones."""

import weakref

import numpy as np
import pytest

import world
from acclimate.device import conditions, statistics
from acclimate.device.guard import Guard
from acclimate.device.reservoir import CAPACITY, Reservoir
from acclimate.formats.arrays import softmax
from acclimate.formats.thumbnail import lingers, thumbnail
from world import serve

CLEAN = world.stream(300, seed=5)[0]
FOG = world.stream(300, seed=6, shift=world.fog)[0]
NIGHT = world.stream(300, seed=7, shift=world.night)[0]


@pytest.mark.parametrize("classes", [None, [0], [4], [2, 5]])
def test_at_home_the_source_serves_whatever_the_class_mix(new_device, cloud, classes):
    device = new_device(cloud)
    _, names = serve(device, world.stream(300, seed=8, classes=classes)[0])
    assert set(names) == {"home"}
    assert device.uplink.uploaded_frames == 0


def test_refits_on_one_class_help_that_class_and_the_others(new_device, backend):
    def gain(device, frames, labels):
        frozen = [backend.source(frame).probabilities.argmax() for frame in frames]
        return np.mean(serve(device, frames)[0] == labels) - np.mean(frozen == labels)

    own, later = [], []
    for label in range(len(world.CLASSES)):
        device, (frames, labels) = new_device(), world.stream(200, 9, world.fog, [label])
        serve(device, frames[:140])
        own.append(gain(device, frames[140:], labels[140:]))
        later.append(gain(device, *world.stream(40, seed=10, shift=world.fog)))
    assert np.mean(own) > 0.1
    assert np.mean(later) > 0.1


def test_extending_a_clear_cut_refit_matches_a_refit_on_all_the_frames(bundle, backend):
    def refit(frames):
        small = np.stack([thumbnail(frame) for frame in frames])
        return statistics.refit(bundle, backend, bundle.source, frames, small)

    first, whole = refit(FOG[:40]), refit(FOG[:96])
    extended = statistics.extend(bundle, backend, bundle.source, first, FOG[40:96])
    assert np.allclose(extended.statistics, whole.statistics, atol=1e-4)
    assert not np.allclose(first.statistics, whole.statistics, atol=1e-4)


def test_a_stray_frame_does_not_end_a_long_stay_but_home_does(bundle):
    bank, home = conditions.Bank(bundle.whiten), bundle.whiten.home
    step = np.linalg.solve(bundle.whiten.matrix.T, np.eye(len(home))[0])  # one whitened unit
    away = [bank.route(home + 6 * step) for _ in range(120)][-1]
    assert away is not bank.home
    assert bank.route(home + 2 * step) is away
    assert bank.route(home) is bank.home


@pytest.mark.parametrize(("distance", "follows"), [(4.5, True), (20, False)])
def test_only_near_home_does_a_centre_keep_settling(bundle, distance, follows):
    bank, home = conditions.Bank(bundle.whiten), bundle.whiten.home
    out, aside = np.linalg.solve(bundle.whiten.matrix.T, np.eye(len(home))[:, :2]).T
    for look in [home + distance * out] * 130 + [home + distance * out + 2 * aside] * 300:
        bank.route(look)
    (condition,) = bank.conditions
    assert (bundle.whiten(condition.descriptor)[1] > 1) == follows


def test_strays_do_not_leave_a_condition_for_its_neighbour_but_a_run_does(bundle):
    bank, home = conditions.Bank(bundle.whiten), bundle.whiten.home
    out, aside = np.linalg.solve(bundle.whiten.matrix.T, np.eye(len(home))[:, :2]).T
    looks = home + 20 * out, home + 20 * out + 6 * aside
    first, second = ([bank.route(look) for _ in range(120)][-1] for look in looks)
    assert first is not second
    assert [bank.route(looks[0]) for _ in range(4)] == [second, second, second, first]


@pytest.mark.parametrize("unsure", [False, True])
def test_a_small_move_opens_a_condition_only_if_answers_are_in_doubt(bundle, unsure):
    bank, home = conditions.Bank(bundle.whiten), bundle.whiten.home
    step = np.linalg.solve(bundle.whiten.matrix.T, np.eye(len(home))[0])
    for _ in range(100):
        if bank.route(home + 2.5 * step) is bank.home:
            bank.note_answer_at_home(unsure=unsure)
    assert len(bank.conditions) == unsure


def test_one_scene_is_neither_fitted_nor_uploaded(new_device, cloud):
    device, rng = new_device(cloud), np.random.default_rng(0)
    _, names = serve(device, (world.fog(CLEAN[0], rng) for _ in range(400)))
    assert set(names) == {"home"}
    assert (device.adapter.refits, device.uplink.uploaded_frames) == (0, 0)


@pytest.mark.parametrize("period", [1, 10, 100])
def test_clean_frames_are_never_served_by_the_condition_they_alternate_with(new_device, period):
    # Fog comes at least twice, since a refit on under 40 frames may decline to change anything.
    foggy, rows = np.arange(400) // period % 2 == 1, np.arange(400) % len(FOG)
    _, names = serve(new_device(), np.where(foggy[:, None, None, None], FOG[rows], CLEAN[rows]))
    names = np.array(names)
    assert set(names[~foggy]) == {"home"}
    assert set(names[foggy][-50:]) == {"local-1"}


def test_returning_conditions_are_recalled_at_once(new_device):
    device = new_device()
    first = [serve(device, frames)[1][-1] for frames in (FOG, NIGHT, CLEAN)]
    assert len(set(first)) == 3
    for frames, name in zip((FOG, NIGHT, CLEAN), first, strict=True):
        assert set(serve(device, frames[:40])[1][8:]) == {name}


def test_a_model_that_no_longer_serves_is_freed_before_the_next_loads(
    new_device, backend, monkeypatch
):
    alive, peak, load = weakref.WeakSet(), 0, backend.load

    def counted(parameters, sample):
        nonlocal peak
        model = load(parameters, sample)
        alive.add(model)
        peak = max(peak, len(alive))
        return model

    monkeypatch.setattr(backend, "load", counted)
    device = new_device()
    names = [serve(device, frames)[1][-1] for frames in (FOG, NIGHT)]
    assert names == ["local-1", "local-2"]
    assert peak == 2  # the one that serves, and its replacement


@pytest.mark.parametrize(
    ("video", "distance", "frames", "opens"),
    [(False, 8, 24, True), (True, 8, 48, False), (True, 8, 160, True), (True, 30, 24, True)],
)
def test_in_video_a_look_must_last_or_be_far_from_any_scene(bundle, video, distance, frames, opens):
    bank, home = conditions.Bank(bundle.whiten, (), lambda: video), bundle.whiten.home
    step = np.linalg.solve(bundle.whiten.matrix.T, np.eye(len(home))[0])
    for look in [home] * 96 + [home + distance * step] * frames:
        bank.route(look)
    assert bool(bank.conditions) == opens


def test_video_lingers_and_photos_do_not():
    assert lingers(NIGHT[:4].repeat(6, axis=0))
    assert not any(lingers(frames[:24]) for frames in (CLEAN, FOG, NIGHT))


def test_slow_drift_is_followed(new_device):
    frames, labels = world.stream(900, seed=11)
    share = np.linspace(0, 1, len(frames))[:, None, None, None]
    drifting = frames + share * (world.fog(frames, np.random.default_rng(0)).astype(int) - frames)
    answers, _ = serve(new_device(), drifting.astype(np.uint8))
    assert np.mean(answers[-200:] == labels[-200:]) > 0.75


def test_the_bank_is_bounded_and_keeps_what_was_learned(bundle):
    bank, rng = conditions.Bank(bundle.whiten), np.random.default_rng(0)
    for number in range(2 * conditions.MAX_CONDITIONS):
        look = bundle.whiten.home + rng.normal(0, 1, len(bundle.whiten.home)).astype(np.float32)
        latest = [bank.route(look) for _ in range(32)][-1]
        if number == 0:
            learned, latest.uploads = latest, 10
    assert len(bank.conditions) == conditions.MAX_CONDITIONS
    assert learned in bank.conditions


@pytest.mark.parametrize(
    ("fault", "frame"),
    [
        ("black", lambda rng: rng.integers(0, 5, FOG[0].shape, np.uint8)),
        ("covered", lambda rng: rng.normal(90, 3, FOG[0].shape).astype(np.uint8)),
        ("frozen", lambda rng: FOG[0]),
    ],
)
def test_a_fault_is_reported_and_never_learned_from(new_device, cloud, fault, frame):
    device, rng = new_device(cloud), np.random.default_rng(0)
    assert [device.serve(frame(rng)).fault for _ in range(200)][-100:] == [fault] * 100
    assert (device.adapter.refits, device.uplink.uploaded_frames) == (0, 0)
    assert device.serve(CLEAN[0])[1:] == ("home", None)


def test_night_and_fog_are_not_faults(new_device):
    device = new_device()
    assert {device.serve(frame).fault for frame in (*NIGHT[:100], *FOG[:100])} == {None}


def test_the_reservoir_drops_duplicates_and_keeps_rare_classes():
    reservoir = Reservoir(np.random.default_rng(0))
    for index, frame in enumerate([CLEAN[0], *CLEAN]):
        reservoir.offer(frame, thumbnail(frame), label=index if index < 6 else 9)
    frames, _ = reservoir.sample()
    assert len(frames) == CAPACITY
    assert [sum(np.array_equal(frame, rare) for frame in frames) for rare in CLEAN[:5]] == [1] * 5


def _answers(labels, strength, seed):
    logits = np.random.default_rng(seed).normal(0, 0.5, (len(labels), 100))
    logits[np.arange(len(labels)), labels] += strength
    return softmax(logits)


VARIED, SAME = np.arange(24), np.zeros(24, int)


@pytest.mark.parametrize(
    ("whole", "half", "half_labels", "none", "chosen"),
    [(6, 5, VARIED, 5, 0), (4, 5, VARIED, 5, 1), (4.5, 8, SAME, 4.6, 0), (3, 8, SAME, 5, 2)],
    ids=["whole-helps", "half-is-surer", "half-has-collapsed", "both-harm"],
)
def test_a_model_that_copes_keeps_the_surest_sound_refit(whole, half, half_labels, none, chosen):
    sides = _answers(VARIED, whole, 1), _answers(half_labels, half, 2), _answers(VARIED, none, 3)
    assert statistics._surest(*sides) == chosen


@pytest.mark.parametrize(
    ("adapted", "source", "reason"),
    [
        (_answers(VARIED + 1, 8, 1), _answers(VARIED, 8, 2), "overrules"),
        (np.tile(_answers([3], 8, 1), (24, 1)), _answers(VARIED, 3, 2), "no longer depends"),
        (_answers(VARIED, 1, 1), _answers(VARIED, 5.5, 2), "less confident"),
        (_answers(VARIED, 6, 1), _answers(VARIED, 8, 2), None),
        (_answers(VARIED, 5, 1), _answers(SAME, 8, 2), None),
        (_answers(SAME, 8, 1), _answers(VARIED, 3, 2), None),
    ],
    ids=["harm", "collapse", "doubt", "agreement", "source-collapsed", "one-class"],
)
def test_the_guard_tells_harm_from_help(adapted, source, reason):
    guard = Guard()
    *early, last = (guard.audit(*pair) for pair in zip(adapted, source, strict=True))
    assert not any(early)
    assert last is None if reason is None else reason in last


def test_half_a_refit_is_not_kept_for_sharing_a_collapsed_models_one_answer():
    whole, stuck = softmax(2 * np.eye(8)), softmax(9 * np.eye(8)[[2] * 8])
    assert statistics._surest(whole, stuck, stuck) == 0
