"""Plays a simulated camera through the frozen model, a device alone and a device with a trainer."""

import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from matplotlib.figure import Figure

from acclimate.bench.footage import footage
from acclimate.bench.shifts import shifted
from acclimate.bench.speed import settled
from acclimate.cloud.database import Database
from acclimate.cloud.devices import enroll
from acclimate.cloud.server import Server
from acclimate.cloud.teachers import load_teacher
from acclimate.cloud.trainer import Settings
from acclimate.cloud.uploads import Uploads
from acclimate.device.classifier import Classifier, Status
from acclimate.formats.arrays import Pixels
from acclimate.formats.bundle import Bundle
from acclimate.formats.preprocess import prepare
from acclimate_export import export_model, load_model

STUDENT = "resnet18.tv_in1k"
MODES = ("Frozen", "On the device", "Cloud-taught")
Progress = Callable[[Iterable[int], str], Iterable[int]]
"""Wraps steps in a described progress bar, which has a length if they have."""

_REFERENCE_FRAMES = 96
TRAINING = Settings(milestones=(128,), quiet_s=5, min_frames=100)
_WAIT_STEPS, _WAIT_STEP_S = 1200, 0.5


@dataclass(frozen=True)
class Phase:
    name: str
    shift: str
    frames: int
    waits_for_trainer: bool = False


PHASES = (
    Phase("Clear", "clean", 40),
    Phase("Night falls", "low_light", 290),
    Phase("Night, taught", "low_light", 120, waits_for_trainer=True),
    Phase("Clear again", "clean", 40),
    Phase("Night returns", "low_light", 80),
    Phase("Fog, not yet taught", "haze", 100),
)


@dataclass
class Result:
    right: dict[str, list[list[bool]]] = field(default_factory=dict)
    """By mode, phase and frame: whether the answer was the frozen model's on the clean crop."""
    samples: list[Pixels] = field(default_factory=list)
    status: Status | None = None


def export_student(paths: Sequence[Path]) -> Bundle:
    model = load_model(STUDENT, crop=1)
    frames = footage(paths, model.recipe, np.random.default_rng(1))
    return export_model(model, np.stack(list(islice(frames, _REFERENCE_FRAMES))), "int8").bundle


def play(bundle: Bundle, paths: Sequence[Path], teacher: str | None, progress: Progress) -> Result:
    result = Result({mode: [] for mode in MODES})
    camera = footage(paths, bundle.header.recipe, rng := np.random.default_rng(0))
    sample = prepare(paths[0], bundle.header.recipe)
    with ExitStack() as stack:
        database = Database(Path(stack.enter_context(TemporaryDirectory())))
        stack.callback(database.close)
        server, token = Server(), enroll(database, "demo")[1].encode()
        stack.enter_context(
            server.running(bundle, database, load_teacher(bundle, teacher), TRAINING)
        )
        frozen, _, taught = classifiers = [
            stack.enter_context(Classifier(bundle, adapt=False)),
            stack.enter_context(Classifier(bundle, replay=True)),
            stack.enter_context(Classifier(bundle, server=server.url, token=token, replay=True)),
        ]
        for phase in PHASES:
            if phase.waits_for_trainer:
                _wait_for_trainer(server, database, progress)
            for rows in result.right.values():
                rows.append([])
            for _ in progress(range(phase.frames), phase.name):
                clean = next(camera)
                frame = shifted(clean, phase.shift, 5, int(rng.integers(2**32)))
                truth = frozen.predict(clean, "rgb").index
                for mode, classifier in zip(MODES, classifiers, strict=True):
                    result.right[mode][-1].append(classifier.predict(frame, "rgb").index == truth)
            result.samples.append(shifted(sample, phase.shift, 5, seed=0))
        result.status = taught.status()
    return result


def _wait_for_trainer(server: Server, database: Database, progress: Progress) -> None:
    """The camera pauses, so that two cores are enough. A real one would carry on."""
    idle_s = 0.0
    for _ in progress(islice(count(), _WAIT_STEPS), "The trainer labels and distils"):
        time.sleep(_WAIT_STEP_S)
        busy = not server.idle.is_set() or Uploads(database).waiting(1)
        idle_s = 0 if busy else idle_s + _WAIT_STEP_S
        if idle_s > TRAINING.quiet_s + 1:  # by now the device has polled too
            return


def time_it(bundle: Bundle, paths: Sequence[Path]) -> dict[str, float]:
    frames = footage(paths, bundle.header.recipe, np.random.default_rng(2))
    return settled.measure(bundle, np.stack(list(islice(frames, 64))), blocks=2)


def plot(result: Result, path: Path) -> None:
    figure = Figure(figsize=(11, 5.5), layout="constrained")
    grid = figure.add_gridspec(2, len(PHASES), height_ratios=(1, 2.2))
    for column, (phase, sample) in enumerate(zip(PHASES, result.samples, strict=True)):
        axes = figure.add_subplot(grid[0, column], title=phase.name)
        axes.imshow(sample)
        axes.set_axis_off()
    axes = figure.add_subplot(
        grid[1, :], xlabel="Frame", ylabel="Answers as on the clean crop, %", ylim=(0, 103)
    )
    starts = np.cumsum([0, *(phase.frames for phase in PHASES)])
    for mode, colour in zip(MODES, ("#777777", "#0072b2", "#d55e00"), strict=True):
        blocks = [np.array_split(row, max(len(row) // 50, 1)) for row in result.right[mode]]
        flat = [block for phase in blocks for block in phase]
        edges = np.cumsum([0, *map(len, flat)])
        shares = [100 * block.mean() for block in flat]
        axes.stairs(shares, edges, baseline=None, label=mode, color=colour, linewidth=2)
    for start, phase in zip(starts, PHASES, strict=False):
        if phase.shift != "clean":
            axes.axvspan(start, start + phase.frames, color="#000033", alpha=0.06, linewidth=0)
    figure.legend(loc="outside lower center", ncols=len(MODES))
    figure.suptitle("Acclimate on a simulated camera: a demonstration, not a benchmark")
    figure.savefig(path, dpi=110)
