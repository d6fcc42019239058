import numpy as np

import world
from acclimate.device.backends import Output
from acclimate.device.selection import Candidate, Selector
from acclimate.formats.thumbnail import thumbnail

FRAMES = world.stream(16, seed=12)[0]
EVEN = np.array([0.5, 0.5])


def window(selector, features):
    offers = [
        selector.offer(Candidate(frame, thumbnail(frame), np.zeros(1), Output(EVEN, feature)))
        for frame, feature in zip(FRAMES, features, strict=True)
    ]
    assert offers[:-1] == [None] * 15
    return offers[-1]


def test_uncertainty_comes_from_a_second_pass_on_a_shortlist():
    passes = []

    def model(view):
        passes.append(view)
        flips = np.array_equal(view[:, ::-1], FRAMES[5])
        return Output(np.array([0.95, 0.05]) if flips else EVEN, np.ones(2))

    selector = Selector(alpha=1)
    chosen = selector.choose(window(selector, np.ones((16, 2))), model)
    assert np.array_equal(chosen[0].frame, FRAMES[5])
    assert len(chosen) < len(passes) < len(FRAMES)


def test_a_feature_far_from_all_centres_scores_highest():
    features = np.tile([1.0, 0], (16, 1))
    features[11] = -1, 0
    selector = Selector(alpha=0)
    chosen = selector.choose(window(selector, features), lambda _: Output(EVEN, np.ones(2)))
    assert np.array_equal(chosen[0].frame, FRAMES[11])


def test_a_looped_recording_is_chosen_from_once(backend):
    selector, chosen = Selector(), []
    for frame in [*FRAMES] * 80:
        candidate = Candidate(frame, thumbnail(frame), np.zeros(1), backend.source(frame))
        if full := selector.offer(candidate):
            chosen += [c.frame.tobytes() for c in selector.choose(full, backend.source)]
    assert sorted(chosen) == sorted(frame.tobytes() for frame in FRAMES)
