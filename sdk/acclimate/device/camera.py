"""A live camera: always its newest frame, and a new connection when the old one fails."""

import logging
import os
import random
import re
import threading
from collections.abc import Iterator

import cv2

from acclimate.errors import InputError
from acclimate.formats.arrays import Array

_FIRST_BACKOFF_S, _MAX_BACKOFF_S = 0.5, 15.0
_SCHEMES = ("rtsp", "rtsps", "rtmp", "http", "https")
_WEBCAM = re.compile(r"[0-9]{1,3}|/dev/(video[0-9]+|v4l/.+)")
_URL = re.compile(r"([a-zA-Z][a-zA-Z0-9]+):/+(.*)", re.DOTALL)
_log = logging.getLogger("acclimate")


def is_camera(source: str) -> bool:
    """Whether this names a webcam, a stream or a pipeline, rather than a file."""
    return bool(_WEBCAM.fullmatch(source) or _URL.fullmatch(source) or "!" in source)


class Camera:
    """Iterate over it for BGR frames. Those that you are too slow for are dropped.

    Args:
        source: a webcam's number or device, a stream's URL, or a GStreamer pipeline.
        timeout_s: the longest wait for a connection, and for each frame.

    The first connection must succeed. After that, it reconnects for as long as it is open.
    """

    def __init__(self, source: int | str, *, timeout_s: float = 5) -> None:
        if not timeout_s > 0:
            raise InputError(f"the timeout is {timeout_s}: give a number of seconds above 0")
        self.name, self._target, self._api = _parse(str(source).strip())
        """Safe to show: it holds no part of the source that could be a password."""
        self.reconnections = self.dropped_frames = 0
        self._timeout_s = timeout_s
        self._newest: Array | None = None
        self._arrival, self._stopping = threading.Condition(), threading.Event()
        # Their messages quote the source in full.
        os.environ["OPENCV_FFMPEG_LOGLEVEL"] = "-8"
        getattr(getattr(cv2.utils, "logging", cv2), "setLogLevel")(0)  # noqa: B009
        capture = self._connect()
        if not capture.isOpened():
            raise InputError(
                f"cannot open the camera {self.name}: check that it is on and not in use, and "
                "check its address, path, user name and password"
            )
        self.fps = capture.get(cv2.CAP_PROP_FPS)
        """As the camera states it, which may be wrong or 0."""
        self._thread = threading.Thread(
            target=self._read, args=(capture,), name="acclimate-camera", daemon=True
        )
        self._thread.start()

    def __iter__(self) -> Iterator[Array]:
        while not self._stopping.is_set():
            with self._arrival:
                self._arrival.wait_for(lambda: self._newest is not None, timeout=0.2)
                frame, self._newest = self._newest, None
            if frame is not None:
                yield frame

    def stop(self) -> None:
        """End the iteration. Other threads and signal handlers may call it."""
        self._stopping.set()

    def close(self) -> None:
        self.stop()
        self._thread.join(2 * self._timeout_s + 1)

    def __enter__(self) -> "Camera":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _connect(self) -> cv2.VideoCapture:
        limit_ms = round(1000 * self._timeout_s)
        deadlines = [
            cv2.CAP_PROP_OPEN_TIMEOUT_MSEC,
            limit_ms,
            cv2.CAP_PROP_READ_TIMEOUT_MSEC,
            limit_ms,
        ]
        # Video4Linux refuses these, as does OpenCV's GStreamer backend before version 4.7.
        old = (cv2.getVersionMajor(), cv2.getVersionMinor()) < (4, 7)
        refused = self._api == cv2.CAP_ANY or (self._api == cv2.CAP_GSTREAMER and old)
        return cv2.VideoCapture(self._target, self._api, [] if refused else deadlines)

    def _read(self, capture: cv2.VideoCapture) -> None:
        backoff_s, lost = _FIRST_BACKOFF_S, False
        while True:
            while not self._stopping.is_set() and (result := capture.read())[0]:
                if lost:
                    _log.warning("The camera %s is back", self.name)
                    backoff_s, lost = _FIRST_BACKOFF_S, False
                    self.reconnections += 1
                with self._arrival:
                    self.dropped_frames += self._newest is not None
                    frame = result[1]
                    self._newest = (
                        frame if frame.ndim == 3 else cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR)
                    )
                    self._arrival.notify()
            capture.release()
            if not lost and not self._stopping.is_set():
                _log.warning("Lost the camera %s. Trying to reconnect.", self.name)
            if self._stopping.wait(backoff_s * random.uniform(0.5, 1)):
                return
            backoff_s, lost = min(2 * backoff_s, _MAX_BACKOFF_S), True
            capture = self._connect()


def _parse(source: str) -> tuple[str, int | str, int]:
    """A name for messages, and what OpenCV needs to open the source."""
    if _WEBCAM.fullmatch(source):
        return f"webcam:{source}", int(source) if source.isdigit() else source, cv2.CAP_ANY
    if url := _URL.fullmatch(source):
        scheme, rest = url[1].lower(), url[2]
        if scheme not in _SCHEMES:
            raise InputError(f"a camera's URL starts with one of {', '.join(_SCHEMES)}")
        # Some cameras take the password in the path or the query, so only the host is shown. If
        # an @ follows a slash, or a colon has no port after it, even that is in doubt.
        host = re.fullmatch(
            r"(?:[^/?#]*@)?((?:[\w.-]+|\[[\w:]+\])(?::[0-9]+)?)(?:[/?#][^@]*)?", rest
        )
        return f"{scheme}://{host[1] if host else '...'}", f"{scheme}://{rest}", cv2.CAP_FFMPEG
    if "!" not in source:
        raise InputError("a camera is a webcam's number or device, a URL or a GStreamer pipeline")
    if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        raise InputError(
            "the source is not a file, and as a GStreamer pipeline it needs an OpenCV built with "
            "GStreamer: run `pip uninstall opencv-python-headless`, and use the system's "
            "python3-opencv in a venv made with --system-site-packages"
        )
    if "appsink" not in source:
        source += " ! videoconvert ! video/x-raw,format=BGR ! appsink drop=true max-buffers=1"
    return "gstreamer:" + re.split(r"\W", source)[0], source, cv2.CAP_GSTREAMER
