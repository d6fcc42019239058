"""Draws predictions on their frames, for a window or a video file."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from acclimate import Prediction
from acclimate.errors import InputError
from acclimate.formats.arrays import Array
from acclimate.formats.preprocess import Region, decode

_CODECS = {".avi": "MJPG", ".mkv": "mp4v", ".mov": "mp4v", ".mp4": "mp4v"}
_MAX_SIDE = 1280
_MIN_SIDE = 448  # room for the caption


def annotated(image: Path | Array, prediction: Prediction, region: Region | None) -> Array:
    """A new BGR frame of a size that suits a screen."""
    pixels = cv2.cvtColor(decode(image), cv2.COLOR_RGB2BGR) if isinstance(image, Path) else image
    side = max(pixels.shape[:2])
    scale = min(max(side, _MIN_SIDE), _MAX_SIDE) / side
    width, height = (2 * max(round(length * scale / 2), 1) for length in pixels.shape[1::-1])
    frame = cv2.resize(pixels, (width, height), interpolation=cv2.INTER_AREA)
    if region:
        box = np.rint(np.multiply(region, [width, height] * 2)).astype(int)
        cv2.rectangle(frame, box.tolist(), (0, 220, 255), 2)
    caption = f"{prediction.label} {prediction.confidence:.0%} [{prediction.condition}]"
    if prediction.fault:
        caption = f"FAULT: {prediction.fault}"
    frame[:32] = frame[:32] // 4
    cv2.putText(frame, caption, (8, 23), cv2.FONT_HERSHEY_SIMPLEX, 0.7, (255,) * 3, 1, cv2.LINE_AA)
    return frame


class Recording:
    """A video of the first frame's size. Other sizes are fitted into it."""

    def __init__(self, path: Path, fps: float) -> None:
        if path.suffix.lower() not in _CODECS:
            raise InputError(f"the name of --output must end in one of {', '.join(_CODECS)}")
        self._path, self._fps = path, fps if 0 < fps <= 240 else 25
        self._size: tuple[int, int] | None = None
        self._writer = cv2.VideoWriter()

    def add(self, frame: Array) -> None:
        size = frame.shape[1], frame.shape[0]
        if self._size is None:
            self._size, codec = size, cv2.VideoWriter.fourcc(*_CODECS[self._path.suffix.lower()])
            self._path.parent.mkdir(parents=True, exist_ok=True)
            if not self._writer.open(str(self._path.resolve()), codec, self._fps, size):
                raise InputError(f"cannot write {self._path}: choose a writable folder")
        if size != self._size:
            frame = np.asarray(ImageOps.pad(Image.fromarray(frame), self._size))
        self._writer.write(frame)

    def close(self) -> None:
        self._writer.release()


class Window:
    """On Tk, because the headless OpenCV has no windows. `stop` is called on q or on closing."""

    def __init__(self, stop: Callable[[], None]) -> None:
        try:
            import tkinter

            from PIL import ImageTk
        except ImportError as error:
            raise InputError("--show needs Tk: install python3-tk, or use --output") from error
        try:
            self._root = tkinter.Tk()
        except tkinter.TclError as error:
            raise InputError("--show found no display: use --output instead") from error
        self._root.title("Acclimate")
        self._root.protocol("WM_DELETE_WINDOW", stop)
        self._root.bind("q", lambda _: stop())
        self._label, self._convert = tkinter.Label(self._root), ImageTk.PhotoImage
        self._label.pack()

    def add(self, frame: Array) -> None:
        # Tk keeps no reference of its own.
        self._picture = self._convert(Image.fromarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)))
        self._label.configure(image=self._picture)
        self._root.update()

    def close(self) -> None:
        self._root.destroy()
