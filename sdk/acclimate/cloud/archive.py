"""The frames that the teacher has seen: keeps the memory, the store and the catalogue in step."""

import logging
from collections import defaultdict
from collections.abc import Collection, Sequence

import numpy as np

from acclimate.cloud import fairness, gate, memory
from acclimate.cloud.catalogue import Catalogue
from acclimate.cloud.teachers import Teacher
from acclimate.cloud.uploads import Arrival, Labelled, Uploads
from acclimate.formats.arrays import Floats, Pixels, entropy, softmax
from acclimate.formats.bundle import Bundle
from acclimate.formats.descriptor import RADIUS, describe, radius
from acclimate.formats.preprocess import Recipe, prepare
from acclimate.formats.thumbnail import thumbnail

_log = logging.getLogger("acclimate")


class Archive:
    """The caller holds a transaction around each change."""

    def __init__(
        self,
        bundle: Bundle,
        uploads: Uploads,
        catalogue: Catalogue,
        teacher: Teacher,
        settings: memory.Settings,
    ) -> None:
        self._bundle, self._uploads, self._catalogue = bundle, uploads, catalogue
        self._teacher, self._settings = teacher, settings
        self.frames: dict[int, Labelled] = {}
        self.disturbed: set[int] = set()
        """Conditions that have lost frames to which a round in progress has no right."""
        self._barred: dict[int, set[str]] = defaultdict(set)
        groups = defaultdict(list)
        for frame, name in uploads.labelled():
            if name != teacher.name:
                if (stored := uploads.get(frame.key)) is None:
                    continue
                frame.features = teacher.features(self.pixels(stored)[None])[0]
                uploads.label(frame, teacher.name)
            self.frames[frame.key] = frame
            groups[frame.condition].append(self._sample(frame))
        numbers = [condition.number for condition in catalogue.conditions()]
        clusters = [memory.Cluster.of(number, samples) for number, samples in groups.items()]
        self.memory = memory.Memory(settings, clusters, max(numbers, default=0) + 1)

    def sift(self, arrivals: Sequence[Arrival]) -> list[Arrival]:
        """Those that are worth the teacher's time. The others are deleted.

        When fog reaches a whole fleet at once, most of its frames come after it has been learned.
        """
        learned = {c.number for c in self._catalogue.conditions() if c.converged and not c.narrow}
        kept = []
        for arrival in arrivals:
            point = self._bundle.whiten(arrival.upload.header.condition_descriptor)
            cluster = self.memory.nearest(point, radius(point))
            if cluster and (
                arrival.device in self._barred[cluster.number]
                or (cluster.number in learned and len(cluster) >= self._settings.capacity)
            ):
                self._uploads.delete([arrival.key])
            else:
                kept.append(arrival)
        return kept

    def file(self, arrivals: Sequence[Arrival], pixels: Pixels, features: Floats) -> None:
        touched = set()
        for (key, device, received, upload, sent), image, row in zip(
            arrivals, pixels, features, strict=True
        ):
            claimed = np.array(upload.header.condition_descriptor, np.float32)
            arrays = row, thumbnail(image), claimed, describe(sent).descriptor
            self._file(frame := Labelled(key, device, received, 0, False, *arrays))
            touched.add(frame.condition)
        for cluster in [c for c in self.memory.clusters if c.number in touched]:
            self._drop_spoilers(cluster)

    def notice_deletions(self) -> None:
        """Follow the store, from which age, the size cap and operators take frames."""
        held = self._uploads.holdings()
        if held.frames - held.waiting != len(self.frames):
            gone = self.frames.keys() - self._uploads.keys()
            for key in gone:  # it may have been the frames that others were judged against
                self._barred.pop(self.frames[key].condition, None)
            self._remove(gone)

    def members(self, cluster: memory.Cluster) -> list[Labelled]:
        return [self.frames[key] for key in cluster.keys.tolist()]

    def borrowed(self, cluster: memory.Cluster, wanted: int) -> list[Labelled]:
        """Training frames of its neighbours, for a condition that has fewer than `wanted`."""
        tests = [frame for frame in self.members(cluster) if frame.held_out]
        keys = self.memory.retrieve(cluster.centroid, wanted, reach=1.5 * RADIUS)
        return [
            frame
            for frame in map(self.frames.__getitem__, keys)
            if frame.condition != cluster.number
            and not frame.held_out
            and _side(frame, tests) == "training"
        ]

    def descriptor(self, cluster: memory.Cluster) -> Floats:
        return np.asarray(np.mean([frame.descriptor for frame in self.members(cluster)], axis=0))

    def pixels(self, stored: Arrival) -> Pixels:
        """Uploads are cropped already, but those for an earlier model may have another size."""
        recipe = self._bundle.header.recipe
        whole = Recipe(recipe.size, 1, recipe.interpolation, recipe.mean, recipe.deviation)
        return prepare(stored.frame, whole, "rgb")

    def _file(self, frame: Labelled) -> None:
        catalogue, sample = self._catalogue, self._sample(frame)
        reach = radius(sample.descriptor)
        cluster = self.memory.nearest(sample.descriptor, reach)
        side = _side(frame, self.members(cluster) if cluster else [])
        if side is None:
            self._uploads.delete([frame.key])
            return
        dormant = None
        if cluster is None:
            self._make_room()
            dormant = self._dormant(sample.descriptor, reach)
        insertion = self.memory.add(sample, reach, dormant)
        frame.condition, frame.held_out = insertion.cluster.number, side == "held-out"
        self.frames[frame.key] = frame
        self._uploads.label(frame, self._teacher.name)
        self._uploads.delete(insertion.evicted)
        for key in insertion.evicted:
            del self.frames[key]
        if cluster is None and dormant is None:
            catalogue.describe(frame.condition, frame.descriptor)
        if merged := insertion.merged:
            catalogue.describe(merged.number, self.descriptor(merged))
            # It counts as trained, so that only new uploads lead to a profile for the mixture.
            catalogue.record_round(merged.number, len(merged), converged=False)
            for member in self.members(merged):
                member.condition = merged.number
            for number in insertion.retired:
                self._uploads.move(number, merged.number)
                catalogue.retire(number)
            catalogue.publish()

    def _make_room(self) -> None:
        clusters, most = self.memory.clusters, self._settings.max_clusters
        if len(clusters) >= most:
            owners = {c.number: [frame.device for frame in self.members(c)] for c in clusters}
            number = fairness.surplus(owners, most // 4)
            self._remove([key for c in clusters if c.number == number for key in c.keys.tolist()])

    def _dormant(self, point: Floats, reach: float) -> int | None:
        """The condition at this point whose frames are all gone, so that it keeps its id."""
        stocked = {cluster.number for cluster in self.memory.clusters}
        distances = {
            c.number: float(np.linalg.norm(self._bundle.whiten(c.descriptor) - point))
            for c in self._catalogue.conditions()
            if not c.retired and c.number not in stocked
        }
        near = (number for number, distance in distances.items() if distance <= reach)
        return min(near, key=distances.__getitem__, default=None)

    def _drop_spoilers(self, cluster: memory.Cluster) -> None:
        frames, whiten = self.members(cluster), self._bundle.whiten
        devices = np.array([frame.device for frame in frames])
        looks = whiten(np.array([frame.look for frame in frames]))
        misses = np.linalg.norm(looks - cluster.descriptors, axis=1)
        classes = len(self._bundle.header.classes)
        if not (names := fairness.spoilers(devices, cluster.labels, misses, classes)):
            return
        keys = [frame.key for frame in frames if frame.device in names]
        before = next(c for c in self._catalogue.conditions() if c.number == cluster.number)
        spoiled = before.narrow or len(keys) > len(cluster) / 4
        _log.info("%s goes without the frames of %s", before.id, ", ".join(sorted(names)))
        self._barred[cluster.number] |= names
        self._remove(keys, disturbs=spoiled)
        if spoiled and before.trained_on:
            self._catalogue.record_round(cluster.number, 0, converged=False)
            self._catalogue.publish()

    def _remove(self, keys: Collection[int], *, disturbs: bool = True) -> None:
        if not keys:
            return
        numbers = {self.frames.pop(key).condition for key in keys}
        self._uploads.delete(keys)
        self.memory.remove(keys)
        self.disturbed |= numbers if disturbs else set()
        sizes = {cluster.number: len(cluster) for cluster in self.memory.clusters}
        for c in self._catalogue.conditions():
            if c.number in numbers and c.trained_on > (size := sizes.get(c.number, 0)):
                self._catalogue.record_round(c.number, size, converged=c.converged, narrow=c.narrow)
        for number in numbers - sizes.keys():
            self._barred.pop(number, None)
            self._catalogue.drop_if_unused(number)
        if numbers - sizes.keys():
            self._catalogue.publish()

    def _sample(self, frame: Labelled) -> memory.Sample:
        probabilities = softmax(self._teacher.logits(frame.features))
        point = self._bundle.whiten(frame.descriptor)
        label, uncertainty = int(probabilities.argmax()), float(entropy(probabilities))
        return memory.Sample(frame.key, point, label, uncertainty)


def _side(frame: Labelled, others: Sequence[Labelled]) -> gate.Side | None:
    thumbnails = np.array([other.thumbnail for other in others])
    held_out = np.array([other.held_out for other in others], bool)
    return gate.choose_side(frame.thumbnail, thumbnails, held_out)
