"""Devices and a trainer in one process and on one clock, so that a run can be repeated exactly.

These are the shipped classes, with the real codec, signatures and INT8 graphs. Only HTTP is
left out. The device hears from the trainer every `SYNC_FRAMES` frames, and training takes no
stream time, so that is the update delay.
"""

import hashlib
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from acclimate.cloud.activity import Activity
from acclimate.cloud.catalogue import Catalogue
from acclimate.cloud.database import Database
from acclimate.cloud.teachers import Teacher
from acclimate.cloud.trainer import Settings, Trainer
from acclimate.cloud.uploads import Uploads
from acclimate.device.adapter import Adapter, Served
from acclimate.device.backends import Backend, Model, Output, Probe, usable_cores
from acclimate.device.backends.onnx_runtime import OnnxRuntime
from acclimate.device.folder import StateFolder
from acclimate.device.jobs import Jobs, new_lanes
from acclimate.device.selection import Selector
from acclimate.device.uplink import Uplink
from acclimate.errors import TrainerError
from acclimate.formats.arrays import Array, Floats, Pixels
from acclimate.formats.bundle import Bundle
from acclimate.formats.container import write_atomically
from acclimate.formats.descriptor import describe
from acclimate.formats.network import Parameters
from acclimate.formats.signing import public_key
from acclimate.formats.upload import Header, Upload

SYNC_FRAMES = 32
FRAMES_PER_SECOND = 10
_REMEMBERED_RESULTS = 60_000


def _digest(*arrays: Array | float) -> bytes:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.digest()


class RememberingBackend(OnnxRuntime):
    """Computes nothing twice. Streams repeat their frames, and runs share their first steps."""

    def __init__(self, bundle: Bundle) -> None:
        self._outputs: OrderedDict[bytes, Output] = OrderedDict()
        self._probes: dict[bytes, list[Floats]] = {}
        super().__init__(bundle, usable_cores())

    def load(self, parameters: Parameters, sample: Pixels) -> Model:
        model, name = super().load(parameters, sample), _name(parameters)

        def classify(frame: Pixels) -> Output:
            if (output := self._outputs.get(key := name + _digest(frame))) is None:
                output = self._outputs[key] = model(frame)
                if len(self._outputs) > _REMEMBERED_RESULTS:
                    self._outputs.popitem(last=False)
            return output

        return classify

    def probe(self, parameters: Parameters) -> Probe:
        probe, name = super().probe(parameters), _name(parameters)

        def run(feeds: Mapping[str, Array]) -> list[Floats]:
            if (key := name + _digest(*feeds.values())) not in self._probes:
                self._probes[key] = probe(feeds)
            return self._probes[key]

        return run


def _name(p: Parameters) -> bytes:
    return _digest(p.gamma, p.beta, p.mean, p.variance, p.logit_scale, *p.deltas.values())


class RememberingTeacher:
    """Keeps a frozen teacher's features on disk, by the frame's pixels."""

    def __init__(self, teacher: Teacher, folder: Path) -> None:
        self.name, self.logits, self._teacher = teacher.name, teacher.logits, teacher
        self._folder = folder / teacher.name.replace("/", "--")

    def features(self, frames: Pixels) -> Floats:
        paths = [self._folder / _digest(frame).hex() for frame in frames]
        if missing := [index for index, path in enumerate(paths) if not path.exists()]:
            for index, row in zip(missing, self._teacher.features(frames[missing]), strict=True):
                write_atomically(paths[index], row.astype(np.float32).tobytes())
        return np.stack([np.fromfile(path, np.float32) for path in paths])


def uploads_of(
    bundle: Bundle, frames: Sequence[Pixels], claimed: Sequence[Pixels] | None = None
) -> list[Upload]:
    """As a device would send them, giving the look of the `claimed` frames as their condition."""
    looks = [describe(frame).descriptor for frame in (frames if claimed is None else claimed)]
    centre = tuple(np.mean(looks, axis=0).tolist())
    return [Upload.of(Header(bundle.header.model_id, centre, centre), frame) for frame in frames]


class Cloud:
    """A trainer, and the `Transport` by which simulated devices reach it."""

    def __init__(
        self,
        bundle: Bundle,
        teacher: Teacher,
        folder: Path,
        seed: int,
        settings: Settings | None = None,
    ) -> None:
        self.database = Database(folder)
        self.key = public_key(self.database.signing_key)
        self.catalogue = Catalogue(self.database, bundle.header.model_id)
        self.activity, rng = Activity(), np.random.default_rng(seed)
        self._trainer = Trainer(bundle, self.database, teacher, rng, settings, None, self.activity)
        self._uploads = Uploads(self.database, settings.retention if settings else None)
        self._now = 0.0

    def work(self, elapsed_s: float) -> None:
        self._now += elapsed_s
        while self._trainer.step(self._now):
            pass

    def upload(self, data: bytes, device: str = "simulated") -> None:
        self._uploads.accept(data, device, self.catalogue.model_id, self._now)

    def manifest(self, after: int) -> bytes | None:
        return self.catalogue.signed_manifest(after)

    def profile(self, condition: str, version: int) -> bytes:
        if (signed := self.catalogue.signed_profile(condition, version)) is None:
            raise TrainerError("that profile was withdrawn")
        return signed

    def close(self) -> None:
        self.database.close()


class Device:
    def __init__(
        self,
        bundle: Bundle,
        backend: Backend,
        cloud: Cloud | None = None,
        state: Path | None = None,
        seed: int = 0,
        new_selector: Callable[[], Selector] = Selector,
    ) -> None:
        self._cloud, self._frames = cloud, 0
        folder = StateFolder(state, bundle.header.model_id)
        self.uplink = Uplink(bundle, folder, cloud, cloud.key if cloud else None)
        jobs, rng = Jobs(new_lanes(), replay=True), np.random.default_rng(seed)
        self.adapter = Adapter(bundle, backend, folder, self.uplink, jobs, rng, "", new_selector)

    def close(self) -> None:
        self.adapter.finish()
        self.adapter.save()

    def serve(self, frame: Pixels, *, private: bool = False) -> Served:
        """A `private` frame is never uploaded, so the trainer can be scored on it."""
        self.tick()
        return self.adapter.serve(frame, private=private)

    def tick(self) -> None:
        """Let one frame's time pass for the trainer."""
        self._frames += 1
        if self._cloud is not None and self._frames % SYNC_FRAMES == 0:
            self.uplink.sync()
            self._cloud.work(SYNC_FRAMES / FRAMES_PER_SECOND)
            self.uplink.sync()
