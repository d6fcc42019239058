"""Where the teacher and the rounds run. By default that is the trainer's own thread."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Protocol

from acclimate.cloud.rounds import Lesson, Outcome, run_round
from acclimate.cloud.teachers import Teacher
from acclimate.formats.arrays import Floats, Pixels
from acclimate.formats.bundle import Bundle


class Stopping(BaseException):
    """Abandons the work in hand. Its frames are stored, so the next start takes them up."""


class Workers(Protocol):
    batch: int
    """How many frames `features` likes at a time."""
    rounds: int
    """How many may run at once."""

    def features(self, frames: Pixels) -> Floats: ...

    def start(self, lesson: Lesson) -> Future[Outcome]: ...


class LocalWorkers:
    batch, rounds = 8, 1

    def __init__(
        self, bundle: Bundle, teacher: Teacher, checkpoint: Callable[[], None] = lambda: None
    ) -> None:
        """`checkpoint` is called often during a round, and may raise `Stopping`."""
        self._bundle, self._teacher, self._checkpoint = bundle, teacher, checkpoint

    def features(self, frames: Pixels) -> Floats:
        return self._teacher.features(frames)

    def start(self, lesson: Lesson) -> Future[Outcome]:
        done: Future[Outcome] = Future()
        try:
            done.set_result(run_round(self._bundle, lesson, self._checkpoint))
        except Exception as error:
            done.set_exception(error)
        return done
