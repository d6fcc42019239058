"""The few adapted models that are loaded at a time, and the choice among them for a frame."""

import logging
from collections import deque
from dataclasses import dataclass, field, replace

from acclimate.device.backends import Backend, Model
from acclimate.device.conditions import HOME, Bank, Condition
from acclimate.device.fleet import ProfileId
from acclimate.device.guard import Guard
from acclimate.device.jobs import Jobs
from acclimate.errors import BackendError
from acclimate.formats.arrays import Floats, Pixels
from acclimate.formats.bundle import Bundle
from acclimate.formats.network import STAGES, Parameters
from acclimate.formats.profile import Profile

_MAX_LOADED = 2  # besides the source model. Each costs about 25 MB with ResNet-18
_VISITS_TO_LOAD = 3  # of the last 16 frames, so that a stray frame does not cost a load
_IDLE_FRAMES = 16
_log = logging.getLogger("acclimate")


@dataclass(frozen=True, eq=False)
class Loaded:
    name: str
    model: Model
    condition: Condition | None = None
    profile: ProfileId | None = None
    statistics: tuple[Floats, Floats] | None = None
    guard: Guard = field(default_factory=Guard)


def base_parameters(bundle: Bundle, profile: bytes | None) -> tuple[Parameters, int]:
    """What the device's statistics lie over, and how many stages they may change."""
    if profile is None:
        return bundle.source, STAGES
    decoded = Profile.decode(profile, bundle)
    return decoded.parameters, decoded.header.depth


class Models:
    def __init__(self, bundle: Bundle, backend: Backend, bank: Bank, jobs: Jobs) -> None:
        self._bundle, self._backend, self._bank, self._jobs = bundle, backend, bank, jobs
        self.source = Loaded(HOME, backend.source)
        self._loaded: dict[Condition, Loaded] = {}
        self._served: deque[Condition | None] = deque(maxlen=_IDLE_FRAMES)

    def choose(self, condition: Condition, profile: bytes | None, frame: Pixels) -> Loaded:
        """The model for the frame that the bank just routed to `condition`."""
        loaded = self._best(condition, profile, frame)
        self._served.append(loaded.condition)
        return loaded

    def unload(self, condition: Condition) -> None:
        self._loaded.pop(condition, None)

    def unload_idle(self) -> None:
        """Before a refit or a load, so that the peak of memory holds only the models in use."""
        for condition in self._loaded.keys() - self._served:
            self.unload(condition)

    def _best(self, condition: Condition, profile: bytes | None, frame: Pixels) -> Loaded:
        bank = self._bank
        if condition is bank.home:
            return self.source
        loaded = self._loaded.get(condition)
        if condition.profile or condition.statistics:
            if loaded is None or not _is_current(loaded, condition):
                self._load(condition, profile, frame)
        elif condition.fitted_on:
            return self.source
        if loaded is None:
            # Until its own model is ready, a neighbour's may serve: this is how dusk is followed.
            condition = min([bank.home, *self._loaded], key=bank.distance)
            loaded = self._loaded.get(condition)
        return loaded if loaded and bank.explains(condition) else self.source

    def _load(self, condition: Condition, profile: bytes | None, frame: Pixels) -> None:
        if self._jobs.busy("load") or self._bank.visits(condition) < _VISITS_TO_LOAD:
            return
        identity, statistics = condition.profile, condition.statistics

        def work() -> Loaded:
            parameters, depth = base_parameters(self._bundle, profile)
            unchanged = Loaded(HOME, self.source.model, condition, identity, statistics)
            if depth == 0:
                return unchanged
            if statistics is not None:
                parameters = replace(parameters, mean=statistics[0], variance=statistics[1])
            name = identity[0] if identity else f"local-{condition.number}"
            try:
                return replace(unchanged, name=name, model=self._backend.load(parameters, frame))
            except BackendError as error:
                _log.error("The source model serves in place of %s, because %s", name, error)
                return unchanged

        def swap(loaded: Loaded) -> None:
            recency = self._bank.conditions
            if condition in recency and _is_current(loaded, condition):
                self._loaded[condition] = loaded
                for stale in sorted(self._loaded, key=recency.index)[:-_MAX_LOADED]:
                    self.unload(stale)

        self.unload_idle()
        self._jobs.submit("load", "quick", work, swap)


def _is_current(loaded: Loaded, condition: Condition) -> bool:
    return loaded.profile == condition.profile and loaded.statistics is condition.statistics
