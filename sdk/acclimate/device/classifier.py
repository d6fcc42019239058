"""The SDK's entry point."""

import logging
import os
import threading
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import TracebackType

import numpy as np

from acclimate.device.adapter import Adapter, Served
from acclimate.device.backends import open_backend
from acclimate.device.conditions import HOME
from acclimate.device.faults import Fault
from acclimate.device.jobs import Jobs
from acclimate.device.state import StateFolder
from acclimate.device.uplink import Transport, Uplink
from acclimate.errors import InputError
from acclimate.formats.arrays import Floats
from acclimate.formats.bundle import Bundle
from acclimate.formats.preprocess import Channels, ImageLike, prepare
from acclimate.formats.signing import Token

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
    """Counts are since the classifier was opened."""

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


class Classifier:
    """Classifies the frames of one camera, and adapts to its conditions as it goes.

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
        backend: the runtime's name.
        allow_http: send the token over plain HTTP to a host other than this one.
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
    ) -> None:
        if server is not None and adapt and not token:
            raise InputError(
                "a server needs a token: run `acclimate fleet enroll` on the trainer, and pass "
                "what it prints (to the CLI, in ACCLIMATE_TOKEN or --token-file)"
            )
        if shadow and not adapt:
            raise InputError("shadow mode records the adapted answers, so it needs adaptation on")
        bundle = bundle if isinstance(bundle, Bundle) else Bundle.load(bundle)
        self._header, self._shadow = bundle.header, shadow
        self._backend = open_backend(bundle, backend, threads, live=not replay)
        root = Path(state_dir) if state_dir is not None and adapt else None
        folder = StateFolder(root, bundle.header.model_id)
        transport: Transport | None = None
        key = None
        if server is not None and token and adapt:
            from acclimate.device.http import HttpTransport  # slow to import

            secret, key = Token.parse(token)
            transport = HttpTransport(server, secret, bundle.header.model_id, allow_http=allow_http)
        self._uplink = Uplink(bundle, folder, transport, key)
        self._adapter = None
        if adapt:
            jobs, rng = Jobs(replay=replay), np.random.default_rng(0)
            self._adapter = Adapter(bundle, self._backend, folder, self._uplink, jobs, rng)
        self._lock = threading.Lock()
        self._frames, self._closed = 0, False
        self._condition = HOME
        self._fault: Fault | None = None
        self._uplink.start()

    @property
    def classes(self) -> tuple[str, ...]:
        return self._header.classes

    def predict(self, image: ImageLike, channels: Channels | None = None) -> Prediction:
        """Classify a path, a PIL image or a uint8 array shaped (height, width, 3).

        An array needs `channels="bgr"` or `"rgb"`. It is neither changed nor kept.
        """
        frame = prepare(image, self._header.recipe, channels)
        with self._lock:
            if self._closed:
                raise InputError("this classifier is closed: open a new one")
            if self._adapter is None:
                served = Served(self._backend.source(frame), HOME, None)
            else:
                served = self._adapter.serve(frame)
            if served.fault != self._fault:
                _log.warning("Camera fault: %s", served.fault or "cleared")
            self._frames += 1
            self._condition, self._fault = served.condition, served.fault
        prediction = self._prediction(served)
        if not self._shadow:
            return prediction
        if served.condition != HOME:
            served = Served(self._backend.source(frame), HOME, served.fault)
        return replace(self._prediction(served), shadow=prediction)

    def status(self) -> Status:
        adapter, uplink = self._adapter, self._uplink
        return Status(
            backend=self._backend.name,
            precision=self._header.precision,
            frames=self._frames,
            condition=self._condition,
            fault=self._fault,
            known_conditions=len(adapter.bank.conditions) if adapter else 0,
            refits=adapter.refits if adapter else 0,
            fallbacks=adapter.fallbacks if adapter else 0,
            uploaded_frames=uplink.uploaded_frames,
            uploaded_bytes=uplink.uploaded_bytes,
            downloaded_bytes=uplink.downloaded_bytes,
            trainer_problem=uplink.problem,
        )

    def close(self) -> None:
        """Finish the work in hand, send what is waiting, and save the state."""
        with self._lock:
            if self._adapter is not None and not self._closed:
                self._adapter.close()
            self._closed = True

    def __enter__(self) -> "Classifier":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()

    def _prediction(self, served: Served) -> Prediction:
        probabilities = served.output.probabilities.copy()
        index = int(probabilities.argmax())
        label, confidence = self._header.classes[index], float(probabilities[index])
        return Prediction(label, index, confidence, probabilities, served.condition, served.fault)
