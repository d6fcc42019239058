"""The device's loop: route a frame, serve it, and learn from it if there is anything to learn."""

import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from acclimate.device import selection, statistics
from acclimate.device.backends import Backend, Output
from acclimate.device.conditions import Bank, Condition
from acclimate.device.faults import Fault, FaultDetector
from acclimate.device.folder import StateFolder
from acclimate.device.jobs import Jobs
from acclimate.device.models import Loaded, Models, base_parameters
from acclimate.device.reservoir import CAPACITY, Reservoir
from acclimate.device.state import conditions_file, decode_conditions, encode_conditions
from acclimate.device.uplink import Uplink
from acclimate.formats import upload
from acclimate.formats.arrays import Floats, Pixels
from acclimate.formats.bundle import Bundle
from acclimate.formats.descriptor import RADIUS, describe
from acclimate.formats.thumbnail import lingers, thumbnail

_MAX_COLLECTING = 2  # conditions whose frames are held, the most recent
_RECENT_FRAMES = 24  # as many as it takes to notice a change
_SAVE_INTERVAL_FRAMES = 256
_log = logging.getLogger("acclimate")


class Served(NamedTuple):
    output: Output
    condition: str
    fault: Fault | None


class _Seen(NamedTuple):
    frame: Pixels
    descriptor: Floats
    output: Output
    private: bool


@dataclass
class _Work:
    """What the adapter holds for a condition, beyond what is saved."""

    selector: selection.Selector
    profile: bytes | None = None
    wanted_frames: int = selection.BUDGET


class Adapter:
    """One camera's. Not thread-safe: jobs only compute, and state changes between two frames."""

    def __init__(
        self,
        bundle: Bundle,
        backend: Backend,
        folder: StateFolder,
        uplink: Uplink,
        jobs: Jobs,
        rng: np.random.Generator,
        camera: str = "",
        new_selector: Callable[[], selection.Selector] = selection.Selector,
    ) -> None:
        self._bundle, self._backend, self._folder = bundle, backend, folder
        self._uplink, self._jobs, self._rng = uplink, jobs, rng
        self._camera, self._file, self._new_selector = camera, conditions_file(camera), new_selector
        shelf = self._shelf = uplink.shelf
        saved = folder.read(self._file, lambda data: decode_conditions(data, bundle, shelf.key))
        # The bank must not refer to `self`, or a closed camera's models would await the collector.
        recent = self._recent = deque[_Seen](maxlen=_RECENT_FRAMES)
        self.bank = Bank(bundle.whiten, saved or (), lambda: lingers(seen.frame for seen in recent))
        self.refits = self.fallbacks = 0
        self._models = Models(bundle, backend, self.bank, jobs)
        self._faults = FaultDetector()
        self._work: dict[Condition, _Work] = {}
        self._reservoirs: dict[Condition, Reservoir] = {}
        self._changed, self._frames_since_save = False, _SAVE_INTERVAL_FRAMES
        self._watch()
        shelf.adopt(shelf.stored(shelf.missing()))
        self._follow_fleet()

    def serve(self, frame: Pixels, *, private: bool = False) -> Served:
        """Classify a prepared frame, which may be kept. A `private` one is never uploaded."""
        self._jobs.advance()
        if self._shelf.fleet is not self._fleet:
            self._follow_fleet()
        look = describe(frame)
        fault = self._faults.check(look)
        if fault in ("black", "covered"):
            return Served(self._models.source.model(frame), self._models.source.name, fault)
        condition = self.bank.route(look.descriptor)
        if self.bank.revision != self._revision:
            opened = [other for other in self.bank.conditions if other not in self._work]
            self._watch()
            self._follow_fleet()
            self._restore_in_background()
            for other in opened:
                self._catch_up(other)
        work = self._work.get(condition)
        loaded = self._models.choose(condition, work.profile if work else None, frame)
        output = loaded.model(frame)
        if condition is self.bank.home and self._faults.usable:
            unsure = output.probabilities.max() < self._bundle.header.low_confidence
            self.bank.note_answer_at_home(unsure=bool(unsure))
        if self._faults.usable:
            self._recent.append(seen := _Seen(frame, look.descriptor, output, private))
            if work and self.bank.explains(condition):
                self._audit(loaded, frame, output)
                self._learn(condition, seen, loaded)
        self._frames_since_save += 1
        if self._changed and self._frames_since_save > _SAVE_INTERVAL_FRAMES:
            self._save_in_background()
        return Served(output, loaded.name, fault)

    def finish(self) -> None:
        """Wait for the work in hand, and apply it."""
        self._jobs.close()

    def save(self) -> None:
        if self.bank.conditions:
            self._folder.write(self._file, self._state())

    def _watch(self) -> None:
        conditions, self._revision = self.bank.conditions, self.bank.revision
        for forgotten in self._work.keys() - conditions:
            self._models.unload(forgotten)
            self._reservoirs.pop(forgotten, None)
        self._work = {c: self._work.get(c) or _Work(self._new_selector()) for c in conditions}
        self._shelf.watch(self._camera, [condition.descriptor for condition in conditions])
        self._uplink.wake()

    def _restore_in_background(self) -> None:
        """Imported profiles stay on disk until their condition comes, and there may be no link."""
        shelf = self._shelf
        if not self._jobs.busy("restore") and (missing := shelf.missing()):
            self._jobs.submit("restore", "slow", lambda: shelf.stored(missing), shelf.adopt)

    def _follow_fleet(self) -> None:
        """Give each condition the profile that the manifest lists for it."""
        fleet = self._fleet = self._shelf.fleet
        live = {entry.condition: entry.version for entry in fleet.manifest.entries}
        for condition, work in self._work.items():
            match, current = fleet.match(condition.descriptor), condition.profile
            work.wanted_frames = match.wanted_frames
            withdrawn = current is not None and live.get(current[0], 0) < current[1]
            if withdrawn:
                self._models.unload(condition)
            if match.profile in fleet.profiles and match.profile not in condition.rejected:
                assert match.profile is not None
                work.profile = fleet.profiles[match.profile]
                if match.profile != current:
                    _log.info("Using profile %s version %d", *match.profile)
                    self._rebase(condition, match.profile, refit=match.offset > RADIUS / 2)
            elif current is not None and (withdrawn or work.profile is None):
                self._rebase(condition, None, refit=True)

    def _rebase(
        self, condition: Condition, profile: tuple[str, int] | None, *, refit: bool
    ) -> None:
        condition.profile, condition.statistics = profile, None
        condition.fitted_on, condition.refitting = 0, refit
        condition.needs_help |= profile is not None
        if profile is None:
            self._work[condition].profile = None
        if not refit:
            self._reservoirs.pop(condition, None)
        self._changed = True

    def _audit(self, loaded: Loaded, frame: Pixels, output: Output) -> None:
        source, condition = self._models.source.model, loaded.condition
        if condition is None or loaded.model is source:
            return

        def judge(frozen: Output) -> None:
            reason = loaded.guard.audit(output.probabilities, frozen.probabilities)
            if reason and condition in self._work and loaded.profile == condition.profile:
                _log.warning("Falling back from %s: %s", loaded.name, reason)
                self.fallbacks += 1
                self._models.unload(condition)
                condition.statistics, self._changed = None, True
                if condition.profile is not None:
                    condition.rejected = [*condition.rejected[-7:], condition.profile]
                    self._rebase(condition, None, refit=True)

        if loaded.guard.wants_audit() and not self._jobs.busy("audit"):
            self._jobs.submit("audit", "quick", lambda: source(frame), judge)

    def _catch_up(self, condition: Condition) -> None:
        """The frames that showed a condition to be new are the first that it learns from."""
        for seen in self._recent:
            if self.bank.nearest(seen.descriptor) is condition:
                self._learn(condition, seen, self._models.source)

    def _learn(self, condition: Condition, seen: _Seen, loaded: Loaded) -> None:
        work = self._work[condition]
        # While refits go on, one of them may yet show that help is needed.
        may_need_help = condition.needs_help or condition.refitting
        if not (wanted := may_need_help and condition.uploads < work.wanted_frames):
            work.selector.drop_window()
        selecting = wanted and not seen.private and self._uplink.has_room
        if selecting or condition.refitting:
            small = thumbnail(seen.frame)
            candidate = selection.Candidate(seen.frame, small, seen.descriptor, seen.output)
            if condition.refitting:
                self._collect(condition, candidate)
            if selecting:
                self._select(condition, candidate, loaded)

    def _collect(self, condition: Condition, candidate: selection.Candidate) -> None:
        reservoir = self._reservoirs.pop(condition, None) or Reservoir(self._rng)
        self._reservoirs = dict(list(self._reservoirs.items())[1 - _MAX_COLLECTING :])
        self._reservoirs[condition] = reservoir
        label = int(candidate.output.probabilities.argmax())
        reservoir.offer(candidate.frame, candidate.thumbnail, label)
        due = min(count for count in statistics.SCHEDULE if count > condition.fitted_on)
        if reservoir.accepted >= due and not self._jobs.busy("refit"):
            self._refit(condition, reservoir)

    def _refit(self, condition: Condition, reservoir: Reservoir) -> None:
        (frames, thumbnails), accepted = reservoir.sample(), reservoir.accepted
        identity, profile = condition.profile, self._work[condition].profile
        # After a change of profile or a fallback, the statistics in use are no longer that refit's.
        earlier = reservoir.refit if condition.statistics else None
        newer = reservoir.since(condition.fitted_on)

        def work() -> statistics.Refit:
            base, depth = base_parameters(self._bundle, profile)
            if earlier and newer:
                return statistics.extend(self._bundle, self._backend, base, earlier, newer)
            return statistics.refit(self._bundle, self._backend, base, frames, thumbnails, depth)

        def apply(refit: statistics.Refit) -> None:
            if condition.profile != identity:
                return
            _log.info(
                "Refitted local-%d on %d frames: shift %.2f, diversity %.2f, weights %s",
                *(condition.number, len(frames), refit.shift, refit.diversity),
                refit.weights.round(2),
            )
            self.refits += 1
            reservoir.refit = refit if refit.clear_cut else None
            condition.statistics, self._changed = refit.statistics, True
            distance = float(np.linalg.norm(self._bundle.whiten(condition.descriptor)))
            condition.needs_help |= refit.needs_help(distance)
            if refit.statistics is None and identity is None:
                self._models.unload(condition)
            if accepted >= CAPACITY and refit.diversity > 0.75:
                condition.refitting = False
            if not condition.refitting:
                self._reservoirs.pop(condition, None)

        # Recorded now, so that a refit that fails is not tried again on every frame.
        condition.fitted_on, condition.refitting = accepted, accepted < statistics.SCHEDULE[-1]
        self._models.unload_idle()
        self._jobs.submit("refit", "slow", work, apply)

    def _select(self, condition: Condition, candidate: selection.Candidate, loaded: Loaded) -> None:
        for earlier in self.bank.conditions[:-_MAX_COLLECTING]:
            self._work[earlier].selector.drop_window()
        selector, model_id = self._work[condition].selector, self._bundle.header.model_id
        hold = not condition.needs_help or self._jobs.busy("select")
        if not (window := selector.offer(candidate, hold=hold)):
            return
        centre = tuple(condition.descriptor.tolist())
        room = self._work[condition].wanted_frames - condition.uploads

        def work() -> list[bytes]:
            return [
                upload.Upload.of(
                    upload.Header(model_id, tuple(chosen.descriptor.tolist()), centre), chosen.frame
                ).encode()
                for chosen in selector.choose(window, loaded.model)[:room]
            ]

        def send(uploads: list[bytes]) -> None:
            condition.uploads += self._uplink.offer(uploads)
            self._changed = True

        self._jobs.submit("select", "quick", work, send)

    def _state(self) -> bytes:
        return encode_conditions(self.bank.conditions, self._shelf.key)

    def _save_in_background(self) -> None:
        if not self._jobs.busy("save"):
            data, self._changed, self._frames_since_save = self._state(), False, 0

            def work() -> None:
                self._uplink.spool.save()  # first, since the conditions count these as uploaded
                self._folder.write(self._file, data)

            self._jobs.submit("save", "slow", work, lambda _: None)
