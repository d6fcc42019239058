"""The stress benchmark: plays each stream frozen, on the device alone and with a trainer."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec

from acclimate.bench.process import resident_mb
from acclimate.bench.simulation import Cloud, Device, RememberingBackend
from acclimate.bench.streams import LEARNING_FRAMES, Shot, Streams
from acclimate.bench.stress_report import Answer, Record
from acclimate.cloud.teachers import Teacher
from acclimate.device.adapter import Served
from acclimate.device.conditions import HOME
from acclimate.device.sources import open_source
from acclimate.formats.bundle import Bundle
from acclimate.formats.container import write_atomically
from acclimate.formats.preprocess import prepare

VISITS = 20
_VIDEO_PLAYS = 10
_RECALL_FRAMES = 16


class Stress:
    """One seed of one bundle. Every public method but `run` is a scenario."""

    def __init__(
        self, bundle: Bundle, backend: RememberingBackend, teacher: Teacher, data: Path, seed: int
    ) -> None:
        self._bundle, self._backend, self._teacher = bundle, backend, teacher
        self._data, self._seed = data, seed
        self._streams = Streams.load(data, bundle.header, seed)
        self._record = Record()

    def run(self, scenario: str, results: Path) -> Record:
        """Run a scenario, unless its result is already saved."""
        path = results / f"{self._bundle.header.model_id}-{scenario}-{self._seed}.json"
        if not path.exists():
            self._record = Record()
            SCENARIOS[scenario](self)
            write_atomically(path, msgspec.json.encode(self._record), mode=0o644)
        return msgspec.json.decode(path.read_bytes(), type=Record)

    def clean(self) -> None:
        streams = self._streams
        for stream in (
            streams.mixed("clean", 5, "clean, shuffled", LEARNING_FRAMES),
            *streams.runs(1, "clean", 5, "clean, one class"),
            *streams.runs(2, "clean", 5, "clean, two classes"),
        ):
            self._play_alone(stream)
            with self._fleet() as cloud, self._device(cloud) as device:
                half = len(stream) // 2
                self._play(device, stream[:half], "cloud")
                before = device.uplink.uploaded_frames
                self._play(device, stream[half:], "cloud")
                late = device.uplink.uploaded_frames - before
                self._record.count("uploads per clean frame, settled", late, len(stream) - half)

    def severe(self) -> None:
        """Shuffled severe corruption. Further devices then join the fleet that has learned it."""
        streams = self._streams
        stream = streams.mixed(streams.severe, 5, "severe corruption, shuffled", LEARNING_FRAMES)
        self._play_alone(stream)
        with self._fleet() as cloud:
            with self._device(cloud) as device:
                self._play(device, stream, "cloud")
            with self._device(cloud) as device:
                group = "severe corruption, second device"
                self._play(device, streams.mixed(streams.severe, 5, group, 64), "cloud")
                self._record.count("uploads by a second device", device.uplink.uploaded_frames)
            for period in (1, 10, 100):
                self._play_alone(stream := streams.alternating(period))
                with self._device(cloud) as device:
                    self._play(device, stream, "cloud")

    def one_class(self) -> None:
        for shift in ("snow", "gaussian_noise"):
            self._play_both(self._streams.runs(1, shift, 5, "severe corruption, one class"))

    def two_classes(self) -> None:
        streams = self._streams
        self._play_both(streams.runs(2, streams.severe, 5, "severe corruption, two classes"))

    def mild(self) -> None:
        streams = self._streams
        self._play_both([streams.mild()])
        self._play_both(streams.runs(1, streams.severe, 1, "mild corruption, one class"))

    def camera(self) -> None:
        streams = self._streams
        self._play_both([streams.one_scene(), streams.drift()])
        self._play_alone(stream := streams.covered())
        with self._fleet() as cloud, self._device(cloud) as device:
            faults = sum(served.fault is not None for served in self._play(device, stream, "cloud"))
            covered = sum(shot.view.shift == "covered" for shot in stream)
            self._record.count("faults reported per covered frame", faults, covered)
            self._record.count("uploads from a covered lens", device.uplink.uploaded_frames)

    def realistic(self) -> None:
        self._play_both([self._streams.camera_shift()])

    def cycle(self) -> None:
        """Day, night and fog, over and over."""
        with self._device(None) as device:
            self._cycle(device, "device", lambda: 0)
        with (
            self._fleet() as cloud,
            tempfile.TemporaryDirectory() as state,
            self._device(cloud, Path(state)) as device,
        ):

            def disk_bytes() -> int:
                pages = cloud.database.query("SELECT * FROM pragma_page_count, pragma_page_size")[0]
                files = (path for path in Path(state).rglob("[!.]*") if path.is_file())
                return int(pages[0] * pages[1]) + sum(path.stat().st_size for path in files)

            self._cycle(device, "cloud", disk_bytes)

    def videos(self) -> None:
        for path in sorted((self._data / "videos").iterdir()):
            recipe = self._bundle.header.recipe
            frames = [prepare(frame.image, recipe, "bgr") for frame in open_source(path).frames]
            with self._fleet() as cloud, self._device(cloud) as device:
                counts = []
                for _ in range(2):
                    for frame in frames * (_VIDEO_PLAYS // 2):
                        device.serve(frame)
                    counts.append(device.uplink.uploaded_frames)
            name = f"uploads per frame of {path.name}"
            self._record.count(f"{name}, first half", counts[0], len(frames) * _VIDEO_PLAYS // 2)
            late = counts[1] - counts[0]
            self._record.count(f"{name}, second half", late, len(frames) * _VIDEO_PLAYS // 2)

    def _cycle(self, device: Device, mode: str, disk_bytes: Callable[[], int]) -> None:
        record, names, sizes = self._record, {"clean": HOME}, []
        for visit in range(VISITS):
            group = {1: "daily cycle, visit 2", VISITS - 1: f"daily cycle, visit {VISITS}"}
            for shift in ("clean", "low_light", "fog"):
                before = device.uplink.uploaded_frames
                stream = self._streams.visit(shift, visit, group.get(visit))
                answers = [served.condition for served in self._play(device, stream, mode)]
                usual = max(sorted(set(answers[-64:])), key=answers[-64:].count)
                if visit:
                    recalled = names[shift] in answers[:_RECALL_FRAMES] and usual == names[shift]
                    record.count(f"returns recalled within 16 frames, {mode}", recalled)
                names.setdefault(shift, usual)
                if mode == "cloud" and shift != "clean":
                    name = "uploads per return" if visit else "uploads per first visit"
                    record.count(name, device.uplink.uploaded_frames - before)
            sizes.append((disk_bytes(), 1e6 * resident_mb()))
        if mode == "cloud":
            for name, middle, last in zip(("disk", "memory"), sizes[9], sizes[-1], strict=True):
                record.count(f"MB of {name} gained from visit 10 to 20", (last - middle) / 1e6)

    def _play_both(self, streams: Iterable[list[Shot]]) -> None:
        for stream in streams:
            self._play_alone(stream)
            with self._fleet() as cloud, self._device(cloud) as device:
                self._play(device, stream, "cloud")

    def _play_alone(self, stream: Sequence[Shot]) -> None:
        with self._device(None) as device:
            self._play(device, stream, "device")

    def _play(self, device: Device, stream: Sequence[Shot], mode: str) -> list[Served]:
        answers = []
        for shot in stream:
            frame = shot.view.pixels(self._bundle.header.recipe)
            answers.append(served := device.serve(frame, private=shot.private))
            if shot.group and (shot.private or mode == "device"):
                ours, frozen = served.output.probabilities, self._backend.source(frame)[0]
                answer = Answer(
                    int(frozen.argmax()) == shot.view.label,
                    float(frozen.max()),
                    int(ours.argmax()) == shot.view.label,
                    float(ours.max()),
                )
                self._record.answers.setdefault(shot.group, {}).setdefault(mode, []).append(answer)
        return answers

    @contextmanager
    def _fleet(self) -> Iterator[Cloud]:
        with tempfile.TemporaryDirectory() as folder:
            cloud = Cloud(self._bundle, self._teacher, Path(folder), self._seed)
            yield cloud
            cloud.close()

    @contextmanager
    def _device(self, cloud: Cloud | None, state: Path | None = None) -> Iterator[Device]:
        device = Device(self._bundle, self._backend, cloud, state, self._seed)
        yield device
        self._record.count("fallbacks per stream", device.adapter.fallbacks)
        device.close()


SCENARIOS: dict[str, Callable[[Stress], None]] = {
    "clean": Stress.clean,
    "severe": Stress.severe,
    "one-class": Stress.one_class,
    "two-classes": Stress.two_classes,
    "mild": Stress.mild,
    "camera": Stress.camera,
    "realistic": Stress.realistic,
    "cycle": Stress.cycle,
    "videos": Stress.videos,
}
