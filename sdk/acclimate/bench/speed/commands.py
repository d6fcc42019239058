"""Whole commands, timed from outside: large inputs, start-up and peak memory."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np

from acclimate.bench.process import ACCLIMATE, resident_mb
from acclimate.bench.shifts import shifted
from acclimate.bench.speed import changing, race
from acclimate.cloud.teachers import Teacher
from acclimate.errors import InputError
from acclimate.formats.arrays import Array, Pixels
from acclimate.formats.bundle import Bundle

_VIDEO_FRAMES, _PHOTOS = 1800, 120
_TURNS = 3


def large_inputs(path: Path, clean: Pixels) -> dict[str, dict[str, float]]:
    """Milliseconds per frame, start-up included, on mosaics of the photos."""
    bundle, results = Bundle.load(path), {}
    recipe = bundle.header.recipe
    with tempfile.TemporaryDirectory() as temporary:
        model, video, folder = (Path(temporary, name) for name in ("fp32.onnx", "pan.mp4", "jpegs"))
        model.write_bytes(race.frozen_model(bundle, "fp32"))
        writer = cv2.VideoWriter(str(video), cv2.VideoWriter.fourcc(*"mp4v"), 30, (1920, 1080))
        wall = _mosaic(clean, 1920 + 2 * _VIDEO_FRAMES, 1080)
        for step in range(_VIDEO_FRAMES):
            writer.write(np.ascontiguousarray(wall[:, 2 * step : 2 * step + 1920]))
        writer.release()
        folder.mkdir()
        for index in range(_PHOTOS):
            photo = _mosaic(np.roll(clean, 7 * index, axis=0), 4000, 3000)
            cv2.imwrite(str(folder / f"{index}.jpg"), photo, [cv2.IMWRITE_JPEG_QUALITY, 90])
        inputs = {"1080p video": (video, _VIDEO_FRAMES), "12-megapixel JPEGs": (folder, _PHOTOS)}
        for name, (source, count) in inputs.items():
            script = Path(__file__).with_name("plain_script.py")
            plain = sys.executable, script, model, source, recipe.size, recipe.crop
            seconds = _median_seconds(
                {
                    "OpenCV and ONNX Runtime FP32": (*plain, recipe.interpolation),
                    "acclimate run": (*ACCLIMATE, "run", path, source, "--jsonl"),
                    "OpenCV's decoding alone": (*plain, "none"),
                }
            )
            results[name] = {key: 1000 * value / count for key, value in seconds.items()}
    return results


def start_up(path: Path, photo: Path) -> dict[str, float]:
    """Seconds from the start of the process to its end."""
    return _median_seconds(
        {
            "acclimate --help": (*ACCLIMATE, "--help"),
            "acclimate run, one image": (*ACCLIMATE, "run", path, photo),
        }
    )


def memory(path: Path, teacher: Teacher, clean: Pixels, frames: int) -> tuple[list[float], float]:
    """Of `run` with a trainer: resident MB at each tenth of the frames, and the peak."""
    shifts, sizes = (*changing.SHIFTS, "clean", "infrared", "colour_cast"), []
    with (
        changing.fleet(Bundle.load(path), teacher) as (url, token, cloud),
        tempfile.TemporaryDirectory() as temporary,
    ):
        side, video = clean.shape[1], Path(temporary, "days.avi")
        writer = cv2.VideoWriter(str(video), cv2.VideoWriter.fourcc(*"MJPG"), 30, (side, side))
        views = [
            [shifted(f, s, 5, seed)[..., ::-1].copy() for seed, f in enumerate(clean)]
            for s in shifts
        ]
        for index in range(frames):
            writer.write(views[24 * index // frames % len(shifts)][index % len(clean)])
        writer.release()
        options = "--server", url, "--state", Path(temporary, "state")
        with subprocess.Popen(
            [*ACCLIMATE, "run", path, video, *options],
            env=os.environ | {"ACCLIMATE_TOKEN": token},
            stdout=subprocess.PIPE,
        ) as process:
            # The pipe holds the device back, so that it is still there for the last reading.
            for index, _ in enumerate(process.stdout or ()):
                if index % (frames // 48) == 0:
                    cloud.work(60)
                if (index + frames // 20) % (frames // 10) == 0:
                    sizes.append(resident_mb(process.pid))
                if index == frames * 49 // 50:
                    peak = resident_mb(process.pid, peak=True)
        if process.returncode:
            raise InputError("`acclimate run` failed; its message is above")
    return sizes, peak


def _mosaic(photos: Pixels, width: int, height: int) -> Array:
    """BGR, from photos at twice their size, so that it has about a camera's detail."""
    side = photos.shape[1]
    rows, columns = (-(-length // (2 * side)) for length in (height, width))
    tiles = np.resize(photos, (rows, columns, side, side, 3)).swapaxes(1, 2)
    wall = cv2.cvtColor(tiles.reshape(rows * side, -1, 3), cv2.COLOR_RGB2BGR)
    return cv2.resize(wall, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)[:height, :width]


def _median_seconds(commands: Mapping[str, Sequence[object]]) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(_TURNS):
        for name, command in commands.items():
            start = time.perf_counter()
            subprocess.run(list(map(str, command)), capture_output=True, check=True)
            times[name].append(time.perf_counter() - start)
    return {name: float(np.median(seconds)) for name, seconds in times.items()}
