"""The bank of conditions that a camera has met, and which of them each frame belongs to."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from acclimate.formats.arrays import Floats
from acclimate.formats.descriptor import RADIUS, SCENE_RADIUS, Whitening

HOME = "home"
MAX_CONDITIONS = 32

# Evidence, in nats, needed to enter a condition. Going home is cheap because the two mistakes
# are unequal: a profile ruins a clean frame, while the source model is merely what ran before.
_ENTRY_COST = 10.0
_HOME_ENTRY_COST = 2.0
# After a long stay away, a frame that looks a little like home is more likely a stray.
_LATE_HOME_ENTRY_COST = 9.0
_LONG_STAY_FRAMES = 32
# Content scatters some conditions far into their neighbours. So while a condition explains a frame,
# that frame counts for at most this against it. Home is exempt.
_MAX_LEAD = 3.0
_WINDOWS = (24, 96)  # the short one finds a large change fast, the long one a small change
_MIN_MEMBERS, _MIN_LINGERING_MEMBERS = 10, 80
_SETTLED_FRAMES = 96  # after these the centre stays put, so that it cannot creep with a drift
_NEAR_HOME, _SETTLED_NEAR_HOME_FRAMES = 5.0, 384
_MIN_SPREAD = 25.0
_DOUBT_WINDOW = 64
_DOUBT_RADIUS = 1.25


@dataclass(eq=False)
class Condition:
    """One look that the camera has seen, and what the device has learned about it."""

    number: int
    descriptor: Floats
    """Raw, as it is stored and sent. `Bank` keeps the whitened copy."""
    spread: float
    """The mean squared distance of its frames from its centre."""
    frames: int
    statistics: tuple[Floats, Floats] | None = None
    """The device's own BN means and variances, over the profile or the source model."""
    fitted_on: int = 0
    """How many distinct frames the last refit had seen."""
    refitting: bool = True
    needs_help: bool = False
    uploads: int = 0
    profile: tuple[str, int] | None = None
    """The fleet's condition id and the version of the profile in use."""
    rejected: list[tuple[str, int]] = field(default_factory=list)


class Bank:
    def __init__(
        self,
        whiten: Whitening,
        conditions: Iterable[Condition] = (),
        lingering: Callable[[], bool] = lambda: False,
    ) -> None:
        """`lingering` tells whether the last frames are video, and so show only a few pictures."""
        self._whiten, self._lingering = whiten, lingering
        self.home = Condition(0, whiten.home, spread=np.inf, frames=_SETTLED_FRAMES)
        self.conditions = list(conditions)
        """All but home, the least recently visited first."""
        self.revision = 0
        """Rises when a condition is added, or has found its centre."""
        self._current = self.home
        self._recent: deque[tuple[Floats, Floats, Condition]] = deque(maxlen=max(_WINDOWS))
        self._seen, self._home_share = 0, 1.0
        self._home_answers: list[tuple[Floats, bool]] = []
        self._costs: Floats
        self._index()

    def route(self, descriptor: Floats) -> Condition:
        """The condition of the next frame, by a Viterbi step: clear cases switch at once."""
        point = self._whiten(descriptor)
        gaps = self._centres - point
        self._distances = np.einsum("ij,ij->i", gaps, gaps)
        self._entry_costs[0] = _HOME_ENTRY_COST if self._home_share > 0.3 else _LATE_HOME_ENTRY_COST
        evidence = self._distances / 2
        if self._current is not self.home and self.explains(self._current):
            floor = self.distance(self._current) / 2 - _MAX_LEAD
            evidence[1:] = evidence[1:].clip(min=floor)
        costs = np.minimum(self._costs, self._entry_costs) + evidence
        row = int(costs.argmin())
        self._home_share += ((row == 0) - self._home_share) / _LONG_STAY_FRAMES
        self._costs = costs - costs[row]
        condition = self._rows[row]
        if condition is not self._current and condition is not self.home:
            self.conditions.remove(condition)
            self.conditions.append(condition)
        self._current = condition
        self._recent.append((point, descriptor, condition))
        if condition is not self.home and self._is_settling(row) and self.explains(condition):
            self._refine(row, descriptor)
        self._seen += 1
        if self._seen % 4 == 0:
            self._look_for_new_condition(_WINDOWS[self._seen % 32 == 0])
        return condition

    def note_answer_at_home(self, *, unsure: bool) -> None:
        """Say whether the source model was unusually unsure of the last frame.

        A change of style can break a model while it moves the descriptor no further than a change
        of class does. If most answers are in doubt, a far smaller move opens a condition.
        """
        self._home_answers.append((self._recent[-1][1], unsure))
        if len(self._home_answers) < _DOUBT_WINDOW:
            return
        descriptors, doubts = map(np.array, zip(*self._home_answers, strict=True))
        del self._home_answers[: _DOUBT_WINDOW // 4]
        if doubts.mean() > 0.6 and self._is_novel(self._whiten(descriptors), _DOUBT_RADIUS):
            self._add(descriptors)

    def explains(self, condition: Condition) -> bool:
        """Whether the last frame is within the scatter of this condition."""
        return self.distance(condition) < 4 * max(condition.spread, _MIN_SPREAD)

    def distance(self, condition: Condition) -> float:
        """From the last frame to the condition's centre, squared."""
        return float(self._distances[self._rows.index(condition)])

    def nearest(self, descriptor: Floats) -> Condition:
        """By this descriptor alone, whatever frames came before."""
        return self._rows[np.square(self._centres - self._whiten(descriptor)).sum(axis=1).argmin()]

    def visits(self, condition: Condition, frames: int = 16) -> int:
        """How many of the last few frames belonged to the condition."""
        return sum(entry[2] is condition for entry in list(self._recent)[-frames:])

    def _index(self) -> None:
        self._rows = [self.home, *self.conditions]
        self._centres = self._whiten(np.stack([row.descriptor for row in self._rows]))
        self._entry_costs = np.full(len(self._rows), _ENTRY_COST)
        self._costs = np.array([0 if row is self._current else np.inf for row in self._rows])
        point = self._recent[-1][0] if self._recent else 0
        self._distances = ((self._centres - point) ** 2).sum(axis=1)

    def _is_settling(self, row: int) -> bool:
        """Near home it takes longer: frames that a poor centre loses to home cannot correct it."""
        frames = self._rows[row].frames
        return frames < _SETTLED_FRAMES or (
            frames < _SETTLED_NEAR_HOME_FRAMES
            and np.square(self._centres[row]).sum() < _NEAR_HOME**2
        )

    def _refine(self, row: int, descriptor: Floats) -> None:
        condition = self._rows[row]
        condition.frames += 1
        step = (descriptor - condition.descriptor) / condition.frames
        condition.descriptor = condition.descriptor + step
        condition.spread += (float(self._distances[row]) - condition.spread) / condition.frames
        self._centres[row] = self._whiten(condition.descriptor)
        self.revision += condition.frames % 16 == 0

    def _look_for_new_condition(self, window: int) -> None:
        recent = list(self._recent)[-window:]
        points = np.array([point for point, _, _ in recent])
        members = np.array([condition is self._current for _, _, condition in recent])
        if not self._is_novel(points[members]):
            return
        # A moment of video is a picture or two, whose own look may be all that is new.
        brief = members.sum() < _MIN_LINGERING_MEMBERS
        if brief and not self._is_novel(points[members], SCENE_RADIUS) and self._lingering():
            return
        # The window may straddle the change, or interleave two conditions. Two k-means steps
        # against the known centres leave only the frames that have the new look.
        known = ((points[:, None] - self._centres) ** 2).sum(axis=2).min(axis=1)
        for _ in range(2):
            members = ((points - points[members].mean(axis=0)) ** 2).sum(axis=1) < known
            if not self._is_novel(points[members]):
                return
        self._add(np.array([raw for _, raw, _ in recent])[members])

    def _is_novel(self, points: Floats, radius: float = RADIUS) -> bool:
        """Whether their mean is outside every known condition, by more than sampling explains."""
        if len(points) < _MIN_MEMBERS:
            return False
        nearest = ((self._centres - points.mean(axis=0)) ** 2).sum(axis=1).min()
        if nearest <= radius**2:  # the usual case, which needs no variance
            return False
        return bool(nearest > radius**2 + 2 * points.var(axis=0).sum() / len(points))

    def _add(self, descriptors: Floats) -> None:
        number = max(row.number for row in self._rows) + 1
        spread = float(self._whiten(descriptors).var(axis=0).sum())
        condition = Condition(number, descriptors.mean(axis=0), spread, len(descriptors))
        self._home_answers.clear()
        if len(self.conditions) >= MAX_CONDITIONS:
            # Passing scenes that taught nothing go first, so that they cannot push out night.
            self.conditions.remove(
                min(self.conditions, key=lambda c: bool(c.profile or c.statistics or c.uploads))
            )
        self.conditions.append(condition)
        self._current = condition
        self.revision += 1
        self._index()
