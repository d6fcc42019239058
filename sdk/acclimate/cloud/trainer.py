"""The trainer's loop: label what has arrived, file it in the memory, and train what is due."""

import logging
import time
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from acclimate.cloud import distillation, memory
from acclimate.cloud.activity import Activity
from acclimate.cloud.archive import Archive
from acclimate.cloud.catalogue import Catalogue, Condition
from acclimate.cloud.database import Database
from acclimate.cloud.guide import Guide
from acclimate.cloud.rounds import Lesson, Outcome
from acclimate.cloud.teachers import Teacher
from acclimate.cloud.teachers.choice import HOME_FRAMES
from acclimate.cloud.uploads import Arrival, Retention, Uploads
from acclimate.cloud.workers import LocalWorkers, Workers
from acclimate.formats import profile
from acclimate.formats.arrays import Pixels
from acclimate.formats.bundle import Bundle

_REST_S = 600.0  # after a round that failed, so that it cannot hold up the other conditions
_log = logging.getLogger("acclimate")


@dataclass(frozen=True)
class Settings:
    milestones: tuple[int, ...] = (80, 208, 320)
    """A condition trains on reaching each of these frame counts, and converges at the last."""
    quiet_s: float = 10.0
    """It also trains when its uploads have paused for this long, and it has grown by a third."""
    min_frames: int = 24
    clusters: memory.Settings = field(default_factory=memory.Settings)
    training: distillation.Settings = field(default_factory=distillation.Settings)
    retention: Retention = field(default_factory=Retention)

    def informed(
        self, bundle: Bundle, teacher: Teacher, home: Pixels | None
    ) -> tuple[Teacher, "Settings"]:
        """The teacher to label with, and these settings with what reference images can add."""
        if home is None:
            return teacher, self
        home = home[:HOME_FRAMES]
        guide = Guide.fit(bundle, teacher, home)
        varied = home if distillation.is_varied(bundle, home) else None
        training = replace(self.training, guide=guide, home=varied)
        return guide or teacher, replace(self, training=training)


class _Round(NamedTuple):
    header: profile.Header
    frames: int
    started: float
    outcome: Future[Outcome]


class Trainer:
    """All of its state is in the database, so a new one resumes where the last stopped."""

    def __init__(
        self,
        bundle: Bundle,
        database: Database,
        teacher: Teacher,
        rng: np.random.Generator,
        settings: Settings | None = None,
        workers: Workers | None = None,
        activity: Activity | None = None,
    ) -> None:
        self._bundle, self._database, self._teacher, self._rng = bundle, database, teacher, rng
        self._settings, self._activity = settings or Settings(), activity or Activity()
        self._workers = workers or LocalWorkers(bundle, teacher)
        self._uploads = Uploads(database, self._settings.retention)
        self._catalogue = Catalogue(database, bundle.header.model_id)
        database.set("model", bundle.header.model_id)
        self._catalogue.publish()
        self._archive = Archive(
            bundle, self._uploads, self._catalogue, teacher, self._settings.clusters
        )
        self._running: dict[int, _Round] = {}
        self._failed_at: dict[int, float] = {}

    @property
    def training(self) -> bool:
        """Whether a round is running elsewhere."""
        return bool(self._running)

    def step(self, now: float) -> bool:
        """Do one piece of work. Returns `False` if there is none to do at this moment."""
        with self._database.transaction():
            self._uploads.expire(now)
            self._archive.notice_deletions()
            for number, ended in list(self._running.items()):
                if ended.outcome.done():
                    self._finish(number, self._running.pop(number), now)
        waiting = self._uploads.waiting(self._workers.batch)
        due = self._due(now, waiting) if len(self._running) < self._workers.rounds else None
        if due is not None:
            self._start(*due)
        elif waiting:
            self._label(waiting)
        return due is not None or bool(waiting)

    def _label(self, waiting: list[Arrival]) -> None:
        started = time.monotonic()
        with self._database.transaction():
            if not (waiting := self._archive.sift(waiting)):
                return
        pixels = np.stack([self._archive.pixels(arrival) for arrival in waiting])
        features = self._workers.features(pixels)
        with self._database.transaction():
            self._archive.file(waiting, pixels, features)
        self._activity.labelled += len(waiting)
        self._activity.labelling_s += time.monotonic() - started

    def _due(self, now: float, waiting: list[Arrival]) -> tuple[Condition, memory.Cluster] | None:
        settings = self._settings
        learning = {c.number: c for c in self._catalogue.conditions() if c.learning}
        for cluster in self._archive.memory.clusters:
            condition = learning.get(cluster.number)
            resting = abs(now - self._failed_at.get(cluster.number, np.inf)) < _REST_S
            if condition is None or resting or cluster.number in self._running:
                continue
            count, trained = len(cluster), condition.trained_on
            last = self._archive.frames[int(cluster.keys.max())].received
            # A pause counts only up to the frames that the teacher is about to see.
            idle_s = min(a.received for a in waiting) - last if waiting else abs(now - last)
            if any(trained < milestone <= count for milestone in settings.milestones) or (
                idle_s >= settings.quiet_s and count >= max(settings.min_frames, trained * 4 / 3)
            ):
                return condition, cluster
        return None

    def _start(self, condition: Condition, cluster: memory.Cluster) -> None:
        started = time.monotonic()
        self._archive.disturbed.discard(condition.number)
        if lesson := self._lesson(condition, cluster):
            outcome = self._workers.start(lesson)
            self._running[condition.number] = _Round(lesson.header, len(cluster), started, outcome)

    def _finish(self, number: int, ended: _Round, now: float) -> None:
        catalogue, header, activity = self._catalogue, ended.header, self._activity
        activity.training_s += (seconds := time.monotonic() - ended.started)
        if error := ended.outcome.exception():
            _log.error("%s: training failed, and will be retried", header.condition, exc_info=error)
            self._failed_at[number] = now
            activity.rounds["failed"] += 1
            return
        if number in self._archive.disturbed or not any(
            c.number == number and c.learning for c in catalogue.conditions()
        ):
            activity.rounds["discarded"] += 1  # rolled back, merged or erased in the meantime
            return
        outcome = ended.outcome.result()
        converged = outcome.finished or ended.frames >= self._settings.milestones[-1]
        catalogue.describe(number, np.array(header.descriptor))
        catalogue.record_round(number, ended.frames, converged=converged, narrow=outcome.narrow)
        if outcome.profile:
            catalogue.add_profile(
                number, header.version, outcome.profile, ended.frames, outcome.agreements
            )
        catalogue.publish()
        activity.rounds["published" if outcome.profile else "unpublished"] += 1
        _log.info(
            "%s: %s from %d frames in %.0f s (%s)",
            header.condition,
            f"published version {header.version}" if outcome.profile else "nothing published",
            *(ended.frames, seconds, outcome.summary),
        )

    def _lesson(self, condition: Condition, cluster: memory.Cluster) -> Lesson | None:
        """`None` if one of its frames has just been deleted, which the next step will notice."""
        archive, catalogue = self._archive, self._catalogue
        frames = archive.members(cluster) + archive.borrowed(cluster, self._settings.milestones[0])
        stored = [arrival for frame in frames if (arrival := self._uploads.get(frame.key))]
        if len(stored) < len(frames):
            return None
        others = [c for c in catalogue.conditions() if c.version and c.id != condition.id]
        centres = [self._bundle.whiten(other.descriptor) for other in others]
        distances = [np.linalg.norm(centre - cluster.centroid) for centre in centres]
        version = catalogue.next_version(condition.number)
        descriptor = tuple(archive.descriptor(cluster).tolist())
        return Lesson(
            profile.Header(catalogue.model_id, condition.id, version, descriptor, depth=0),
            np.stack([archive.pixels(arrival) for arrival in stored]),
            np.stack([frame.features for frame in frames]),
            self._teacher.logits,
            np.stack([frame.thumbnail for frame in frames]),
            np.array([frame.held_out for frame in frames]),
            float(np.linalg.norm(cluster.centroid)),
            self._profile(condition),
            self._profile(others[int(np.argmin(distances))]) if others else None,
            afresh=condition.trained_on == 0,
            settings=self._settings.training,
            rng=self._rng,
        )

    def _profile(self, condition: Condition) -> profile.Profile | None:
        data = self._catalogue.live_profile(condition)
        return profile.Profile.decode(data, self._bundle) if data else None
