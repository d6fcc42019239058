"""The figures of a replay, as the JSON file, the terminal and the page all show them."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from acclimate.bench.evaluation.footage import Clip
from acclimate.bench.evaluation.replay import MODES, Replay
from acclimate.formats.arrays import Array

TITLES = dict(zip(MODES, ("Frozen", "Device alone", "Full loop"), strict=True))
MEASURES = {"accuracy": "Accuracy", "agreement": "Agreement with the teacher"}
_TIME_STEPS, _MIN_STEP_FRAMES = 40, 64


def truths(replay: Replay) -> Array:
    """For each frame its label, or else the teacher's answer, or else -1."""
    given = (replay.teacher_answers.get(i, row.label) for i, row in enumerate(replay.rows))
    return np.array([-1 if truth is None else truth for truth in given])


def summarise(
    replay: Replay, clips: Sequence[Clip], classes: Sequence[str], teacher: str | None
) -> dict[str, Any]:
    """Scores stand under `accuracy` only if they rest on labels."""
    rows, truth = replay.rows, truths(replay)
    measure = "agreement" if replay.teacher_answers else "accuracy"
    answers, scored = np.array([row.answers for row in rows]), truth >= 0
    right = answers == truth[:, None]

    def score(part: Array) -> dict[str, Any]:
        kept = part[scored[part]]
        counts = {"frames": len(part), "scored_frames": len(kept)}
        if not len(kept):
            return counts
        return {measure: dict(zip(MODES, right[kept].mean(axis=0).tolist(), strict=True)), **counts}

    everything, clip_of = np.arange(len(rows)), np.array([row.clip for row in rows])
    condition_of = np.array([row.condition for row in rows])
    sources, timeline = [], []
    for number, clip in enumerate(clips):
        part = np.flatnonzero(clip_of == number)
        late = score(part[len(part) // 2 :])
        sources.append(
            {"name": clip.name, "shuffled": clip.shuffled, **score(part), "second_half": late}
        )
        step = max(int(scored.sum()) // _TIME_STEPS, _MIN_STEP_FRAMES)
        blocks = max(int(scored[part].sum()) // step, 1)
        for block in np.array_split(part, blocks) if len(part) else ():
            timeline.append({"start": int(block[0]), **score(block)})
    changed = scored[:, None] & (right != right[:, :1])
    times = np.array([row.ms for row in rows])
    return {
        **score(everything),
        "measure": measure if scored.any() else None,
        "teacher": teacher,
        "backend": replay.backend,
        "unreadable": replay.unreadable,
        "uploaded_frames": replay.uploaded_frames,
        "uploaded_bytes": replay.uploaded_bytes,
        "downloaded_bytes": replay.downloaded_bytes,
        "fixed": _by_mode((changed & right).sum(axis=0)),
        "broken": _by_mode((changed & ~right).sum(axis=0)),
        "changed": _by_mode((answers != answers[:, :1]).sum(axis=0)),
        "median_ms": _by_mode(np.median(times, axis=0)),
        "mean_ms": _by_mode(times.mean(axis=0)),
        "sources": sources,
        "classes": [
            {"name": classes[index], **score(np.flatnonzero(truth == index))}
            for index in np.unique(truth[scored])
        ],
        "conditions": [
            {"name": name, **score(np.flatnonzero(condition_of == name))}
            for name in Counter(condition_of.tolist())
        ],
        "timeline": timeline,
    }


def _by_mode(values: Array) -> dict[str, float]:
    return dict(zip(MODES, values.tolist(), strict=True))
