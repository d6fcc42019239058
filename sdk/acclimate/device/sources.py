"""The frames of a camera, a video file, a folder of images or one image."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import cv2

from acclimate.device.backends import usable_cores
from acclimate.device.camera import Camera, is_camera
from acclimate.errors import InputError
from acclimate.formats.arrays import Array
from acclimate.formats.folders import IMAGE_SUFFIXES, list_images

Item = TypeVar("Item")
Result = TypeVar("Result")


class Frame(NamedTuple):
    name: str
    image: Path | Array
    """A file that is still to be read, or a BGR array."""


@dataclass(frozen=True)
class Source:
    frames: Iterator[Frame]
    fps: float = 0
    """0 if it is unknown."""
    camera: Camera | None = None


def open_source(source: str | Path) -> Source:
    """A file or folder of this name comes before a camera."""
    path = Path(source)
    if not os.path.isdir(path) and not os.path.isfile(path):  # noqa: PTH112, PTH113  (never raise)
        if not is_camera(str(source)):
            name = "the source" if "@" in str(source) else source  # it may be a mistyped URL
            raise InputError(f"{name} does not exist: give an image, a folder, a video or a camera")
        camera = Camera(str(source))
        frames = (Frame(f"{camera.name}#{index}", image) for index, image in enumerate(camera))
        return Source(frames, camera.fps, camera)
    if path.is_dir():
        return Source(Frame(str(file), file) for file in list_images(path))
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return Source(iter([Frame(str(path), path)]))
    capture = cv2.VideoCapture(str(path.resolve()))
    return Source(_video(path, capture), capture.get(cv2.CAP_PROP_FPS))


def paced(items: Iterable[Item], fps: float, *, catch_up: bool) -> Iterator[Item]:
    """At most `fps` a second. With `catch_up`, that is the average since the start."""
    due = time.monotonic()
    for item in items:
        yield item
        due = due + 1 / fps if catch_up else max(due + 1 / fps, time.monotonic())
        time.sleep(max(due - time.monotonic(), 0))


def ahead(
    work: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[tuple[Item, Future[Result]]]:
    """Each item, in order, with its work begun on another thread a few items earlier."""
    workers = min(usable_cores(), 4)
    pending: deque[tuple[Item, Future[Result]]] = deque()
    with ThreadPoolExecutor(workers, "acclimate-decode") as pool:
        for item in items:
            pending.append((item, pool.submit(work, item)))
            if len(pending) > 2 * workers:
                yield pending.popleft()
        yield from pending


def _video(path: Path, capture: cv2.VideoCapture) -> Iterator[Frame]:
    count = 0
    try:
        while (result := capture.read())[0]:
            yield Frame(f"{path}#{count}", result[1])
            count += 1
    finally:
        capture.release()
    if count == 0:
        raise InputError(f"{path} is not a video that OpenCV can read: check or convert the file")
