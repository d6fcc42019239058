"""The streams on which adaptation is most likely to do harm."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path

from acclimate.bench.photos import TUNING_PHOTOS, View, labelled_photos, shuffled
from acclimate.formats.bundle import Header

SEEDS = 3
SEVERE = ("gaussian_noise", "motion_blur", "snow")
"""Each seed takes one."""
LEARNING_FRAMES = 600
"""Enough for a condition to spend its upload budget."""
_CAMERA_SHIFTS = ("infrared", "smeared_lens", "colour_cast")
_SCORED_FRAMES = 200
_PASSES = 8


@dataclass(frozen=True)
class Shot:
    view: View
    group: str | None = None
    """The row of the report that scores it, if any."""
    private: bool = False
    """Never uploaded. With a trainer, only these are scored."""


def shots(
    views: Sequence[View],
    shift: str = "clean",
    severity: float = 5,
    group: str | None = None,
    *,
    private: bool = False,
    draw: int = 0,
) -> list[Shot]:
    changed = (replace(view, shift=shift, severity=severity, draw=draw) for view in views)
    return [Shot(view, group, private) for view in changed]


@dataclass(frozen=True)
class Streams:
    """One seed's streams. A fixed fifth of the photos is private in all of them."""

    seed: int
    public: list[View]
    private: list[View]
    classes: list[list[View]]
    """The photos of each class in `runs`."""

    @classmethod
    def load(cls, data: Path, header: Header, seed: int) -> "Streams":
        photos = labelled_photos(data / "photos", header)[TUNING_PHOTOS:]
        runs = labelled_photos(data / "runs", header)
        labels = sorted({view.label for view in runs})
        return cls(
            seed,
            shuffled(photos[len(photos) // 5 :][:LEARNING_FRAMES], seed),
            shuffled(photos[: len(photos) // 5], seed)[:_SCORED_FRAMES],
            [[view for view in runs if view.label == label] for label in labels],
        )

    @property
    def severe(self) -> str:
        return SEVERE[self.seed % len(SEVERE)]

    def mixed(self, shift: str, severity: float, group: str, length: int) -> list[Shot]:
        learned = shots(self.public[:length], shift, severity)
        return learned + shots(self.private, shift, severity, group, private=True)

    def mild(self) -> list[Shot]:
        return self.mixed(self.severe, 1, "mild corruption, shuffled", 224)

    def camera_shift(self) -> list[Shot]:
        name = _CAMERA_SHIFTS[self.seed % len(_CAMERA_SHIFTS)]
        return self.mixed(name, 5, "infrared, smeared lens or colour cast", 224)

    def runs(self, classes: int, shift: str, severity: float, group: str) -> Iterator[list[Shot]]:
        """A stream for each set of `classes` classes, looped until all is settled.

        Then it is scored, and then other classes arrive. Corrupted sets are dealt among the
        seeds, so that the three together cover each class once.
        """
        sets = [self.classes[i : i + classes] for i in range(0, len(self.classes), classes)]
        for members in sets if shift == "clean" else sets[self.seed % SEEDS :: SEEDS]:
            private = [view for views in members for view in views[: len(views) // 5]]
            public = [view for views in members for view in views[len(views) // 5 :]]
            loop = shots(public, shift, severity) + shots(private, shift, severity, private=True)
            loop = shuffled(loop, self.seed)
            ending = [replace(shot, group=group) for shot in loop]
            for draw in () if shift == "clean" else (1, 2):
                ending += shots(private, shift, severity, group, private=True, draw=draw)
            later = shots(self.private[:40], shift, severity, f"{group}, then others", private=True)
            yield loop * _PASSES + ending + later

    def one_scene(self) -> list[Shot]:
        """5,000 frames of one photo, through 128 draws of sensor noise, and then new classes."""
        draws = [shots(self.public[:1], "sensor_noise", draw=draw)[0] for draw in range(128)]
        group = "new classes after one scene"
        later = shots(self.private, "sensor_noise", 5, group, private=True)
        return [*islice(cycle(draws), 5000), *later]

    def alternating(self, period: int) -> list[Shot]:
        """Clean and severe frames take turns, twice through the photos. The second is scored."""
        stream = []
        for scored in (False, True):
            for start in range(0, len(self.private), period):
                for shift, kind in (("clean", "clean"), (self.severe, "corrupted")):
                    group = f"alternating every {period}, {kind}" if scored else None
                    views = self.private[start : start + period]
                    stream += shots(views, shift, 5, group, private=True)
        return stream

    def drift(self) -> list[Shot]:
        """Dusk: the light fades a little with each frame. Every other frame is scored."""
        stream = []
        for step, (public, private) in enumerate(zip(self.public, self.private, strict=False)):
            severity = 5 * step / len(self.private)
            stream += shots([public], "low_light", severity)
            stream += shots([private], "low_light", severity, "slow drift", private=True)
        return stream

    def covered(self) -> list[Shot]:
        later = shots(self.private, "clean", 5, "clear after a covered lens", private=True)
        return shots(self.public[:200], "covered") + later

    def visit(self, shift: str, number: int, group: str | None) -> list[Shot]:
        """One stay in a condition of the daily cycle. The first is long enough to learn it."""
        if number == 0:
            return shots(self.public, shift) + shots(self.private[:96], shift, private=True)
        stay = shots(self.public[:32], shift)
        stay += shots(self.private[:96], shift, 5, group, private=True)
        return shuffled(stay, 100 * self.seed + number)
