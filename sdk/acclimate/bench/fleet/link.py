"""A device's speed with its trainer down and through a bad link, and how it then catches up."""

import tempfile
import time
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np

from acclimate.bench.fleet.proxy import FlakyProxy
from acclimate.bench.shifts import shifted
from acclimate.bench.speed.changing import fleet
from acclimate.cloud.devices import list_devices
from acclimate.cloud.teachers import Teacher
from acclimate.device.classifier import Classifier, Status
from acclimate.formats.arrays import Pixels
from acclimate.formats.bundle import Bundle

LOSS = 0.05
BUDGET_MB = 60
_TURNS, _TURN_FRAMES = 8, 50
_PATIENCE_S = 600


@dataclass(frozen=True)
class Result:
    median_ms: dict[str, float]
    backlog: int
    catch_up_s: float
    stored: int
    carried_bytes: int
    troubles: int
    status: Status


def measure(bundle: Bundle, teacher: Teacher, clean: Pixels) -> Result:
    """Night falls while the trainer is down. A device with no server takes turns with it."""
    night = [shifted(frame, "low_light", 5, seed) for seed, frame in enumerate(clean)]
    times: dict[str, list[float]] = {"No server": [], "Trainer down": [], "Bad link": []}
    with (
        fleet(bundle, teacher) as (url, token, cloud),
        FlakyProxy(int(url.rpartition(":")[2]), LOSS) as proxy,
        tempfile.TemporaryDirectory() as state,
    ):
        proxy.down = True
        with (
            Classifier(bundle) as alone,
            Classifier(bundle, state, proxy.url, token, budget_mb=BUDGET_MB) as linked,
        ):
            for classifier in (alone, linked):
                classifier.predict_batch(night * 2, "rgb")
            backlog, frames = linked.status().spooled_frames, cycle(night)

            def turn(name: str) -> None:
                for key, classifier in (("No server", alone), (name, linked)):
                    for frame in islice(frames, _TURN_FRAMES):
                        start = time.perf_counter()
                        classifier.predict(frame, "rgb")
                        times[key].append(1000 * (time.perf_counter() - start))

            for _ in range(_TURNS):
                turn("Trainer down")
            proxy.down, start = False, time.monotonic()
            while linked.status().spooled_frames and time.monotonic() - start < _PATIENCE_S:
                turn("Bad link")
            catch_up_s = time.monotonic() - start
        return Result(
            {name: float(np.median(ms)) for name, ms in times.items() if ms},
            backlog,
            catch_up_s,
            list_devices(cloud.database)[0].uploads,
            proxy.carried_bytes,
            proxy.troubles.total(),
            linked.status(),
        )
