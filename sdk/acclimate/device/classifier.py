"""The SDK's entry point."""

import logging
import os
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from acclimate.device.adapter import Adapter, Served
from acclimate.device.backends import open_backend
from acclimate.device.budget import DEFAULT_MB, Budget
from acclimate.device.conditions import HOME
from acclimate.device.faults import Fault
from acclimate.device.folder import StateFolder
from acclimate.device.jobs import Jobs, new_lanes
from acclimate.device.smoothing import Smoother
from acclimate.device.sources import ahead
from acclimate.device.uplink import Transport, Uplink
from acclimate.errors import InputError
from acclimate.formats.arrays import Floats, Pixels
from acclimate.formats.bundle import Bundle
from acclimate.formats.preprocess import Channels, ImageLike, Recipe, Region, prepare
from acclimate.formats.report import Report
from acclimate.formats.signing import Token

MAX_CAMERAS = 64
_log = logging.getLogger("acclimate")


@dataclass(frozen=True, eq=False)
class Prediction:
    label: str
    index: int
    confidence: float
    probabilities: Floats = field(repr=False)
    condition: str
    """Whose parameters answered: `home` (the source model), `local-N` or a fleet condition."""
    fault: Fault | None = None
    shadow: "Prediction | None" = None
    """In shadow mode, what adaptation would have answered."""


@dataclass(frozen=True)
class Status:
    """Counts are since opening. From `uploaded_frames` on, fields cover all cameras."""

    backend: str
    precision: str
    frames: int
    condition: str
    fault: Fault | None
    known_conditions: int
    refits: int
    fallbacks: int
    uploaded_frames: int
    uploaded_bytes: int
    downloaded_bytes: int
    trainer_problem: str | None
    spooled_frames: int
    budget_used_bytes: int
    """Of the day's, with retries and protocol overhead."""
    budget_bytes: int
    ms_per_frame: float
    """Lately, without decoding and resizing."""


@dataclass(frozen=True, eq=False)
class Prepared:
    """A frame that is ready for `Classifier.predict`."""

    pixels: Pixels
    recipe: Recipe


@dataclass
class _Camera:
    adapter: Adapter | None
    smooth: Smoother = field(default_factory=Smoother)
    smooth_frozen: Smoother = field(default_factory=Smoother)
    """For shadow mode."""
    lock: threading.Lock = field(default_factory=threading.Lock)
    frames: int = 0
    condition: str = HOME
    fault: Fault | None = None


class Classifier:
    """Classifies cameras' frames, and adapts to their conditions. Threads may share it.

    Args:
        bundle: the file that `acclimate export` wrote.
        state_dir: where conditions and profiles outlive a restart.
        server: the trainer's URL. Without it nothing leaves the device.
        token: what `acclimate fleet enroll` printed for this device.
        adapt: `False` gives the frozen model.
        shadow: answer as the frozen model, with the adapted answer in `Prediction.shadow`.
        replay: for recordings. Refits take effect a fixed number of frames after their trigger,
            and `predict` waits for them, so the answers do not depend on the machine's speed.
        threads: for inference. The default is the number of cores, up to 4.
        backend: `tensorrt`, `onnxruntime-cuda` or `onnxruntime`. The default is the first of
            these that is installed and passes its self-check.
        allow_http: send the token over plain HTTP to a host other than this one.
        budget_mb: the most traffic with the trainer, both ways, in 24 hours of running time.
        smooth_frames: for video: average each camera's answers over about this many frames.
    """

    def __init__(
        self,
        bundle: str | os.PathLike[str] | Bundle,
        state_dir: str | os.PathLike[str] | None = None,
        server: str | None = None,
        token: str | None = None,
        *,
        adapt: bool = True,
        shadow: bool = False,
        replay: bool = False,
        threads: int | None = None,
        backend: str | None = None,
        allow_http: bool = False,
        budget_mb: float = DEFAULT_MB,
        smooth_frames: int = 1,
    ) -> None:
        if server is not None and adapt and not token:
            raise InputError(
                "a server needs a token: run `acclimate fleet enroll` on the trainer, and pass "
                "what it prints (to the CLI, in ACCLIMATE_TOKEN or --token-file)"
            )
        if shadow and not adapt:
            raise InputError("shadow mode records the adapted answers, so it needs adaptation on")
        if not smooth_frames >= 1:
            raise InputError(f"smooth_frames is {smooth_frames}: give 1 for none, or more")
        bundle = bundle if isinstance(bundle, Bundle) else Bundle.load(bundle)
        self._header, self._shadow, self._smooth_frames = bundle.header, shadow, smooth_frames
        self._backend = open_backend(bundle, backend, threads, live=not replay)
        _log.info("Serving on %s (%s)", self._backend.name, self._backend.precision.upper())
        root = Path(state_dir) if state_dir is not None and adapt else None
        self._folder = StateFolder(root, bundle.header.model_id)
        self._budget, self._ms_per_frame = Budget(self._folder, budget_mb), 0.0
        transport: Transport | None = None
        key = None
        if server is not None and token and adapt:
            from acclimate.device.http import HttpTransport  # slow to import

            secret, key = Token.parse(token)
            transport = HttpTransport(
                server,
                secret,
                bundle.header.model_id,
                self._budget,
                self._report,
                allow_http=allow_http,
            )
        self._uplink, self._lanes = Uplink(bundle, self._folder, transport, key), new_lanes()
        self._bundle, self._adapt, self._replay = bundle, adapt, replay
        self._lock, self._closed = threading.Lock(), False
        self._cameras: dict[str, _Camera] = {}
        self._camera("")
        self._uplink.start()

    @property
    def classes(self) -> tuple[str, ...]:
        return self._header.classes

    def prepare(
        self, image: ImageLike, channels: Channels | None = None, *, region: Region | None = None
    ) -> Prepared:
        """Do the decoding and resizing of `predict` now, perhaps on another thread."""
        recipe = self._header.recipe
        return Prepared(prepare(image, recipe, channels, region), recipe)

    def predict(
        self,
        image: ImageLike | Prepared,
        channels: Channels | None = None,
        *,
        camera: str = "",
        region: Region | None = None,
    ) -> Prediction:
        """Classify a path, a PIL image or a uint8 array shaped (height, width, 3).

        An array needs `channels="bgr"` or `"rgb"`. It is neither changed nor kept. Each `camera`
        has conditions of its own. `region` is left, top, width and height, from 0 to 1.
        """
        if not isinstance(image, Prepared):
            image = self.prepare(image, channels, region=region)
        elif region is not None or image.recipe != self._header.recipe:
            raise InputError("a prepared frame suits only its own model, and takes no new region")
        frame, state = image.pixels, self._camera(camera)
        with state.lock:
            self._check_open()
            start = time.perf_counter()
            if state.adapter is None:
                served = Served(self._backend.source(frame), HOME, None)
            else:
                served = state.adapter.serve(frame)
            if served.fault != state.fault:
                place = f" on {camera!r}" if camera else ""
                _log.warning("Camera fault%s: %s", place, served.fault or "cleared")
            state.frames += 1
            ms = 1000 * (time.perf_counter() - start)
            self._ms_per_frame += (ms - self._ms_per_frame) / min(state.frames, 64)
            state.condition, state.fault = served.condition, served.fault
            prediction = self._prediction(served, state.smooth)
            if not self._shadow:
                return prediction
            if served.condition != HOME:
                served = Served(self._backend.source(frame), HOME, served.fault)
            return replace(self._prediction(served, state.smooth_frozen), shadow=prediction)

    def predict_batch(
        self,
        images: Iterable[ImageLike],
        channels: Channels | None = None,
        *,
        camera: str = "",
        region: Region | None = None,
    ) -> list[Prediction]:
        """`predict` for a list or a stack of one camera's frames, decoded in parallel.

        If one cannot be read, the error gives its position and none is classified.
        """
        if isinstance(images, str | os.PathLike) or not isinstance(images, Iterable):
            raise InputError("predict_batch takes a list of images: for one, call predict")
        frames: list[Prepared] = []
        for _, frame in ahead(partial(self.prepare, channels=channels, region=region), images):
            try:
                frames.append(frame.result())
            except InputError as error:
                raise InputError(f"image {len(frames)} of the batch: {error}") from error
        return [self.predict(frame, camera=camera) for frame in frames]

    def status(self, camera: str = "") -> Status:
        state, uplink = self._cameras.get(camera) or _Camera(None), self._uplink
        adapter = state.adapter
        return Status(
            backend=self._backend.name,
            precision=self._backend.precision,
            frames=state.frames,
            condition=state.condition,
            fault=state.fault,
            known_conditions=len(adapter.bank.conditions) if adapter else 0,
            refits=adapter.refits if adapter else 0,
            fallbacks=adapter.fallbacks if adapter else 0,
            uploaded_frames=uplink.uploaded_frames,
            uploaded_bytes=uplink.uploaded_bytes,
            downloaded_bytes=uplink.downloaded_bytes,
            trainer_problem=uplink.problem,
            spooled_frames=len(uplink.spool),
            budget_used_bytes=self._budget.used,
            budget_bytes=self._budget.limit,
            ms_per_frame=self._ms_per_frame,
        )

    def close(self) -> None:
        """Finish the work in hand, send what is waiting, and save the state."""
        with self._lock:
            if self._closed:
                return
            self._closed, adapters = True, []
            for state in self._cameras.values():
                with state.lock:
                    if state.adapter:
                        state.adapter.finish()
                        adapters.append(state.adapter)
            self._uplink.close()
            for adapter in adapters:
                adapter.save()
            for lane in self._lanes.values():
                lane.shutdown()

    def __enter__(self) -> "Classifier":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _report(self) -> Report:
        cameras = [camera for camera in list(self._cameras.values()) if camera.frames]
        return Report(
            f"{self._backend.name} ({self._backend.precision.upper()})",
            round(self._ms_per_frame, 1),
            tuple(sorted({camera.condition for camera in cameras})[:8]),
            tuple(sorted({camera.fault for camera in cameras if camera.fault})),
            self._budget.used,
            self._budget.limit,
        )

    def _check_open(self) -> None:
        if self._closed:
            raise InputError("this classifier is closed: open a new one")

    def _camera(self, name: str) -> _Camera:
        if not isinstance(name, str):
            raise InputError("a camera's name is a string")
        if name not in self._cameras:
            with self._lock:
                self._check_open()
                if name not in self._cameras:
                    self._cameras[name] = _Camera(self._new_adapter(name))
        return self._cameras[name]

    def _new_adapter(self, camera: str) -> Adapter | None:
        if len(self._cameras) > MAX_CAMERAS:
            raise InputError(
                f"a classifier serves at most {MAX_CAMERAS} named cameras: give each camera one "
                "name, and keep to it"
            )
        if not self._adapt:
            return None
        jobs, rng = Jobs(self._lanes, replay=self._replay), np.random.default_rng(0)
        return Adapter(self._bundle, self._backend, self._folder, self._uplink, jobs, rng, camera)

    def _prediction(self, served: Served, smooth: Smoother) -> Prediction:
        probabilities = smooth(served.output.probabilities, self._smooth_frames).copy()
        index = int(probabilities.argmax())
        label, confidence = self._header.classes[index], float(probabilities[index])
        return Prediction(label, index, confidence, probabilities, served.condition, served.fault)
