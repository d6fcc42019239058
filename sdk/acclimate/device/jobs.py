"""Runs slow work off the caller's thread and hands back its results between two frames."""

import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Literal, NamedTuple, TypeVar

Result = TypeVar("Result")
Lane = Literal["quick", "slow"]

REPLAY_DELAYS: dict[Lane, int] = {"quick": 2, "slow": 8}
"""In a replay, the frames between a job's start and its effect."""

_log = logging.getLogger("acclimate")


def new_lanes() -> dict[Lane, ThreadPoolExecutor]:
    """Two, so that a model swap never queues behind a refit."""
    return {lane: ThreadPoolExecutor(1, f"acclimate-{lane}") for lane in REPLAY_DELAYS}


class _Job(NamedTuple):
    key: object
    due: int
    future: Future[Any]
    then: Callable[[Any], None]


class Jobs:
    """Live, a result applies at the first frame after it is ready, and nothing waits.

    In a replay it applies a fixed number of frames after the job was submitted, so the outcome
    does not depend on the machine. Cameras share lanes, so their refits never add up in memory.
    """

    def __init__(self, lanes: dict[Lane, ThreadPoolExecutor], *, replay: bool) -> None:
        self._lanes, self._replay = lanes, replay
        self._frame = 0
        self._pending: list[_Job] = []

    def busy(self, key: object) -> bool:
        return any(job.key == key for job in self._pending)

    def submit(
        self, key: object, lane: Lane, work: Callable[[], Result], then: Callable[[Result], None]
    ) -> None:
        """Callers check `busy(key)` first, which bounds the queue to one job per key."""
        future = self._lanes[lane].submit(work)
        due = self._frame + (REPLAY_DELAYS[lane] if self._replay else 1)
        self._pending.append(_Job(key, due, future, then))

    def advance(self) -> None:
        """Count one frame, and apply what is due."""
        self._frame += 1
        for job in [j for j in self._pending if j.due <= self._frame]:
            if self._replay or job.future.done():
                self._finish(job)

    def close(self) -> None:
        """Let the work in hand finish, so that it is saved."""
        for job in list(self._pending):
            self._finish(job)

    def _finish(self, job: _Job) -> None:
        error = job.future.exception()
        self._pending.remove(job)
        if error is None:
            job.then(job.future.result())
        else:
            _log.error("Adaptation failed, and inference carries on without it: %s", error)
