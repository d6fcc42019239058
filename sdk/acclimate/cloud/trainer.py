"""The trainer's loop: label what has arrived, file it in the memory, and train what is due."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from acclimate.cloud import distillation, gate, memory
from acclimate.cloud.catalogue import Catalogue, Condition
from acclimate.cloud.database import Database
from acclimate.cloud.rounds import Lesson, run_round
from acclimate.cloud.teachers import Teacher
from acclimate.cloud.uploads import Labelled, Uploads
from acclimate.formats import profile
from acclimate.formats.arrays import Floats, Pixels, entropy, softmax
from acclimate.formats.bundle import Bundle
from acclimate.formats.descriptor import RADIUS, radius
from acclimate.formats.preprocess import Recipe, prepare
from acclimate.formats.thumbnail import thumbnail
from acclimate.formats.upload import Upload

_TEACHER_BATCH = 8
_log = logging.getLogger("acclimate")


@dataclass(frozen=True)
class Settings:
    milestones: tuple[int, ...] = (80, 208, 304)
    """A condition trains on reaching each of these frame counts, and converges at the last."""
    quiet_s: float = 10.0
    """It also trains when its uploads have paused for this long, and it has grown by a third."""
    min_frames: int = 24
    clusters: memory.Settings = field(default_factory=memory.Settings)
    training: distillation.Settings = field(default_factory=distillation.Settings)


class Trainer:
    """All of its state is in the database, so a new one resumes where the last stopped."""

    def __init__(
        self,
        bundle: Bundle,
        database: Database,
        teacher: Teacher,
        rng: np.random.Generator,
        settings: Settings | None = None,
        checkpoint: Callable[[], None] = lambda: None,
    ) -> None:
        self._bundle, self._database, self._teacher, self._rng = bundle, database, teacher, rng
        self._settings, self._checkpoint = settings or Settings(), checkpoint
        self._uploads = Uploads(database)
        self._catalogue = Catalogue(database, bundle.header.model_id)
        self._frames: dict[int, Labelled] = {}
        groups = defaultdict(list)
        for frame, name in self._uploads.labelled():
            if name != teacher.name:
                pixels = self._pixels(self._uploads.get(frame.key))
                frame.features = teacher.features(pixels[None])[0]
                self._uploads.label(frame, teacher.name)
            self._frames[frame.key] = frame
            groups[frame.condition].append(self._sample(frame))
        numbers = [condition.number for condition in self._catalogue.conditions()]
        clusters = [memory.Cluster.of(number, samples) for number, samples in groups.items()]
        self.memory = memory.Memory(self._settings.clusters, clusters, max(numbers, default=0) + 1)
        self._catalogue.publish()

    def step(self, now: float) -> bool:
        """Do one piece of work. Returns `False` if there is none."""
        waiting = self._uploads.waiting(_TEACHER_BATCH)
        # A pause in uploads counts only up to the oldest frame that the teacher has yet to see.
        due = self._due(waiting[0][1] if waiting else now)
        if due is not None:
            self._train(*due)
        elif waiting:
            self._label(waiting)
        return due is not None or bool(waiting)

    def _label(self, waiting: list[tuple[int, float, Upload]]) -> None:
        pixels = np.stack([self._pixels(upload) for _, _, upload in waiting])
        features = self._teacher.features(pixels)
        with self._database.transaction():
            for (key, received, upload), image, row in zip(waiting, pixels, features, strict=True):
                descriptor = np.array(upload.header.condition_descriptor, np.float32)
                self._file(Labelled(key, received, 0, False, row, thumbnail(image), descriptor))

    def _file(self, frame: Labelled) -> None:
        sample = self._sample(frame)
        reach = radius(sample.descriptor)
        cluster = self.memory.nearest(sample.descriptor, reach)
        side = self._side(frame, self._members(cluster) if cluster else [])
        if side is None:
            self._uploads.delete([frame.key])
            return
        insertion = self.memory.add(sample, reach)
        frame.condition, frame.held_out = insertion.cluster.number, side == "held-out"
        self._frames[frame.key] = frame
        self._uploads.label(frame, self._teacher.name)
        self._uploads.delete(insertion.evicted)
        for key in insertion.evicted:
            del self._frames[key]
        if cluster is None:
            self._catalogue.describe(frame.condition, frame.descriptor)
        if merged := insertion.merged:
            self._catalogue.describe(merged.number, self._descriptor(merged))
            # It counts as trained, so that only new uploads lead to a profile for the mixture.
            self._catalogue.record_round(merged.number, len(merged), converged=False)
            for number in insertion.retired:
                self._uploads.move(number, merged.number)
                self._catalogue.retire(number)
            self._catalogue.publish()

    def _side(self, frame: Labelled, others: list[Labelled]) -> gate.Side | None:
        thumbnails = np.array([other.thumbnail for other in others])
        held_out = np.array([other.held_out for other in others], bool)
        return gate.choose_side(frame.thumbnail, thumbnails, held_out)

    def _due(self, now: float) -> tuple[Condition, memory.Cluster] | None:
        settings = self._settings
        learning = {c.number: c for c in self._catalogue.conditions() if c.learning}
        for cluster in self.memory.clusters:
            if (condition := learning.get(cluster.number)) is None:
                continue
            count, trained = len(cluster), condition.trained_on
            idle_s = abs(now - self._frames[int(cluster.keys.max())].received)
            if any(trained < milestone <= count for milestone in settings.milestones) or (
                idle_s >= settings.quiet_s and count >= max(settings.min_frames, trained * 4 / 3)
            ):
                return condition, cluster
        return None

    def _train(self, condition: Condition, cluster: memory.Cluster) -> None:
        started, catalogue, number = time.monotonic(), self._catalogue, condition.number
        descriptor, version = self._descriptor(cluster), catalogue.next_version(number)
        header = profile.Header(
            catalogue.model_id, condition.id, version, tuple(descriptor.tolist()), depth=0
        )
        outcome = run_round(
            self._bundle,
            self._teacher,
            self._lesson(condition, cluster),
            header,
            self._settings.training,
            self._rng,
            self._checkpoint,
        )
        with self._database.transaction():
            if any(c.number == number and c.paused for c in catalogue.conditions()):
                return  # rolled back during the round
            converged = outcome.finished or len(cluster) >= self._settings.milestones[-1]
            catalogue.describe(number, descriptor)
            catalogue.record_round(number, len(cluster), converged=converged)
            if outcome.profile:
                catalogue.add_profile(
                    number, version, outcome.profile, len(cluster), outcome.agreements
                )
            catalogue.publish()
        _log.info(
            "%s: %s from %d frames in %.0f s (%s)",
            condition.id,
            f"published version {version}" if outcome.profile else "nothing published",
            *(len(cluster), time.monotonic() - started, outcome.summary),
        )

    def _lesson(self, condition: Condition, cluster: memory.Cluster) -> Lesson:
        frames = self._members(cluster)
        # A condition that is short of frames borrows from its neighbours, for training only.
        tests = [frame for frame in frames if frame.held_out]
        own, wanted = set(cluster.keys.tolist()), self._settings.milestones[0]
        for key in self.memory.retrieve(cluster.centroid, wanted, reach=1.5 * RADIUS):
            frame = self._frames[key]
            if key not in own and not frame.held_out and self._side(frame, tests) == "training":
                frames.append(frame)
        others = [c for c in self._catalogue.conditions() if c.version and c.id != condition.id]
        centres = [self._bundle.whiten(other.descriptor) for other in others]
        distances = [np.linalg.norm(centre - cluster.centroid) for centre in centres]
        return Lesson(
            np.stack([self._pixels(self._uploads.get(frame.key)) for frame in frames]),
            np.stack([frame.features for frame in frames]),
            np.stack([frame.thumbnail for frame in frames]),
            np.array([frame.held_out for frame in frames]),
            float(np.linalg.norm(cluster.centroid)),
            self._profile(condition),
            self._profile(others[int(np.argmin(distances))]) if others else None,
        )

    def _profile(self, condition: Condition) -> profile.Profile | None:
        data = self._catalogue.live_profile(condition)
        return profile.Profile.decode(data, self._bundle) if data else None

    def _members(self, cluster: memory.Cluster) -> list[Labelled]:
        return [self._frames[key] for key in cluster.keys.tolist()]

    def _descriptor(self, cluster: memory.Cluster) -> Floats:
        return np.asarray(np.mean([frame.descriptor for frame in self._members(cluster)], axis=0))

    def _sample(self, frame: Labelled) -> memory.Sample:
        probabilities = softmax(self._teacher.logits(frame.features))
        point = self._bundle.whiten(frame.descriptor)
        label, uncertainty = int(probabilities.argmax()), float(entropy(probabilities))
        return memory.Sample(frame.key, point, label, uncertainty)

    def _pixels(self, upload: Upload) -> Pixels:
        """Uploads are cropped already, but those for an earlier model may have another size."""
        recipe = self._bundle.header.recipe
        whole = Recipe(recipe.size, 1, recipe.interpolation, recipe.mean, recipe.deviation)
        return prepare(upload.frame(), whole, "rgb")
