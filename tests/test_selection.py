import numpy as np

import world
from acclimate.bench.compare.ours import MdcsSelector, RandomSelector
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


def test_every_distinct_frame_is_chosen_with_no_second_pass():
    selector = Selector()
    chosen = selector.choose(window(selector, np.ones((16, 2))), model=None)
    assert np.array_equal([candidate.frame for candidate in chosen], FRAMES)


def test_mdcs_prefers_a_frame_whose_mirror_image_gets_another_answer():
    def model(view):
        flips = np.array_equal(view[:, ::-1], FRAMES[5])
        return Output(np.array([0.95, 0.05]) if flips else EVEN, np.ones(2))

    selector, features = MdcsSelector(), np.ones((16, 2))
    selector.choose(window(selector, features)[:1], model)  # the first frame is always novel
    chosen = selector.choose([Candidate(f, thumbnail(f), 0, model(0 * f)) for f in FRAMES], model)
    assert np.array_equal(chosen[0].frame, FRAMES[5])
    assert len(chosen) == 10


def test_mdcs_prefers_a_feature_far_from_all_centres():
    features = np.tile([1.0, 0], (16, 1))
    features[11] = -1, 0
    selector = MdcsSelector()
    chosen = selector.choose(window(selector, features), lambda _: Output(EVEN, np.ones(2)))
    assert np.array_equal(chosen[0].frame, FRAMES[11])


def test_random_uploads_keep_duplicates():
    selector = RandomSelector(np.random.default_rng(0))
    same = Candidate(FRAMES[0], thumbnail(FRAMES[0]), np.zeros(1), Output(EVEN, np.ones(2)))
    assert len(selector.choose([selector.offer(same) for _ in range(16)][-1], None)) == 10


def test_a_looped_recording_is_chosen_from_once(backend):
    selector, chosen = Selector(), []
    for frame in [*FRAMES] * 80:
        candidate = Candidate(frame, thumbnail(frame), np.zeros(1), backend.source(frame))
        if full := selector.offer(candidate):
            chosen += [c.frame.tobytes() for c in selector.choose(full, backend.source)]
    assert sorted(chosen) == sorted(frame.tobytes() for frame in FRAMES)


def test_held_frames_wait_and_only_the_latest_are_kept():
    selector, frames = Selector(), world.stream(61, seed=12)[0]
    *held, last = (Candidate(f, thumbnail(f), np.zeros(1), Output(EVEN, EVEN)) for f in frames)
    assert not any(selector.offer(candidate, hold=True) for candidate in held)
    released = [candidate.frame for _ in range(3) for candidate in selector.offer(last)]
    assert np.array_equal(released, frames[-48:])
