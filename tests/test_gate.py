import numpy as np

from acclimate.cloud import gate
from acclimate.formats import thumbnail

RNG = np.random.default_rng(0)
TEACHER = RNG.normal(0, 3, (40, 20))
ROUGH, CLOSE = (TEACHER + RNG.normal(0, noise, TEACHER.shape) for noise in (4, 1))


def test_only_a_clear_gain_passes():
    assert gate.judge(TEACHER, ROUGH, CLOSE).passed
    assert not gate.judge(TEACHER, CLOSE, ROUGH).passed
    assert not gate.judge(TEACHER, CLOSE, CLOSE).passed


def test_an_update_may_trail_the_live_profile_only_within_chance_and_ahead_of_the_source():
    rng = np.random.default_rng(2)
    peers = [TEACHER + rng.normal(0, 1, TEACHER.shape) for _ in range(20)]
    verdicts = [gate.judge(TEACHER, ROUGH, peer, live=peers[0]) for peer in peers[1:]]
    trailing = [
        peer for peer, v in zip(peers[1:], verdicts, strict=True) if v.passed and v.gain < 0
    ]
    assert trailing
    assert not gate.judge(TEACHER, CLOSE / 2 + TEACHER / 2, trailing[0], live=peers[0]).passed
    assert not gate.judge(TEACHER, -TEACHER, ROUGH, live=CLOSE).passed
    assert not gate.judge(TEACHER, ROUGH, CLOSE, live=CLOSE).passed


def test_one_lucky_frame_does_not_pass():
    lucky = ROUGH.copy()
    worst = (TEACHER.argmax(1) != ROUGH.argmax(1)).argmax()
    lucky[worst] = TEACHER[worst]
    assert not gate.judge(TEACHER, ROUGH, lucky).passed


def test_confidence_alone_wins_nothing_and_is_corrected():
    assert not gate.judge(TEACHER, ROUGH * 0.4, ROUGH * 0.3).passed
    assert gate.judge(TEACHER, ROUGH, ROUGH).logit_scale < 1


def test_similar_frames_never_sit_on_both_sides():
    scenes = RNG.normal(0, 1, (40, thumbnail.LENGTH))
    kept, held_out, origins = [], [], []
    for scene in RNG.integers(0, 40, 300):
        small = scenes[scene] + RNG.normal(0, 0.22, thumbnail.LENGTH)
        if side := gate.choose_side(small, np.array(kept), np.array(held_out, bool)):
            kept.append(small)
            held_out.append(side == "held-out")
            origins.append(scene)
    origins, held_out = np.array(origins), np.array(held_out)
    assert len(origins) > 2 * len(scenes)
    assert 10 < held_out.sum() < len(held_out) / 2
    assert not set(origins[held_out]) & set(origins[~held_out])


def test_forgetting_everything_does_not_pass():
    unrelated = np.random.default_rng(1).normal(0, 9, TEACHER.shape)
    verdict = gate.judge(TEACHER, unrelated, 0.01 * unrelated)
    assert verdict.gain > 1
    assert not verdict.passed
