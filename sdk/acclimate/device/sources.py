"""Reads the frames of an image, a folder of images or a video file."""

import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import cv2

from acclimate.errors import InputError
from acclimate.formats.arrays import Array
from acclimate.formats.folders import IMAGE_SUFFIXES, list_images


class Frame(NamedTuple):
    name: str
    image: Path | Array
    """A file that is still to be read, or a BGR array."""


def open_source(source: Path) -> Iterator[Frame]:
    if source.is_dir():
        return (Frame(str(path), path) for path in list_images(source))
    if not source.exists():
        raise InputError(f"{source} does not exist: give an image, a folder or a video file")
    if source.suffix.lower() in IMAGE_SUFFIXES:
        return iter([Frame(str(source), source)])
    return _video(source)


def paced(frames: Iterable[Frame], fps: float) -> Iterator[Frame]:
    """At most `fps` frames a second on average. None is dropped: a late one is caught up."""
    start = time.monotonic()
    for index, frame in enumerate(frames):
        time.sleep(max(start + index / fps - time.monotonic(), 0))
        yield frame


def _video(path: Path) -> Iterator[Frame]:
    capture = cv2.VideoCapture(str(path.resolve()))
    count = 0
    try:
        while (result := capture.read())[0]:
            yield Frame(f"{path}#{count}", result[1])
            count += 1
    finally:
        capture.release()
    if count == 0:
        raise InputError(f"{path} is not a video that OpenCV can read: check or convert the file")
