"""Prometheus metrics. None is labelled by device, so their number does not grow with the fleet."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from acclimate.cloud.activity import Activity
from acclimate.cloud.api.polls import Polls
from acclimate.cloud.catalogue import Catalogue
from acclimate.cloud.database import Database
from acclimate.cloud.devices import Device
from acclimate.cloud.uploads import Uploads


class Metrics(Collector):
    def __init__(self, database: Database, model_id: str, polls: Polls, activity: Activity) -> None:
        self._catalogue, self._uploads = Catalogue(database, model_id), Uploads(database)
        self._polls, self._activity = polls, activity
        self.registry = CollectorRegistry()
        self.requests = Histogram(
            "acclimate_request_seconds", "Requests", ("route", "status"), registry=self.registry
        )
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def collect(self) -> Iterator[Metric]:
        now, held, done = time.time(), self._uploads.holdings(), self._activity
        gauge, counter = GaugeMetricFamily, CounterMetricFamily
        states = dict.fromkeys(("ok", "problem", "unseen", "revoked"), 0)
        states |= Counter(_state(device, now) for device in self._polls.devices())
        yield _by(gauge, "acclimate_devices", "Enrolled devices", "state", states)
        stages = Counter(condition.stage for condition in self._catalogue.conditions())
        yield _by(gauge, "acclimate_conditions", "Conditions", "stage", stages)
        yield gauge("acclimate_stored_frames", "Frames on disk", held.frames)
        yield gauge("acclimate_stored_bytes", "Their size", held.bytes)
        yield gauge(
            "acclimate_waiting_frames", "Frames that the teacher has not seen", held.waiting
        )
        yield counter("acclimate_labelled_frames", "Frames that it has seen", done.labelled)
        yield counter("acclimate_labelling_seconds", "Time spent on them", done.labelling_s)
        yield _by(counter, "acclimate_rounds", "Training rounds", "result", done.rounds.copy())
        yield counter("acclimate_training_seconds", "Time spent on rounds", done.training_s)


class Timing:
    """ASGI middleware that feeds `Metrics.requests`."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app, self._requests = app, metrics.requests

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()

        async def timed(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "name", "unknown")
                self._requests.labels(route, message["status"]).observe(time.perf_counter() - start)
            await send(message)

        await self._app(scope, receive, timed)


def _state(device: Device, now: float) -> str:
    if device.revoked:
        return "revoked"
    return "unseen" if device.seen is None else "problem" if device.problems(now) else "ok"


def _by(
    kind: type[GaugeMetricFamily] | type[CounterMetricFamily],
    name: str,
    text: str,
    label: str,
    values: Mapping[str, int],
) -> Metric:
    family = kind(name, text, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family
