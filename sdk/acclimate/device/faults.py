"""Notices input that shows nothing: a black image, a covered lens or a stuck stream."""

from typing import Literal

import cv2

from acclimate.formats.descriptor import Look

Fault = Literal["black", "covered", "frozen"]

_BLANK_FRAMES = 3  # one featureless frame may be a photo of the sky
_FROZEN_FRAMES = 60  # codecs repeat a still scene's frames exactly, for a second or two
_DARK_LEVEL = 12
_MIN_DETAIL = 0.25  # in grey levels; a twentieth of a photo's contrast is still well above it
_MAX_GRAIN = 2.0  # more than a sensor makes, so it is texture


class FaultDetector:
    def __init__(self) -> None:
        self._previous = b""
        self._blanks = 0
        self._repeats = 0

    @property
    def usable(self) -> bool:
        """Whether the last frame may be learned from: it is neither blank nor a repeat."""
        return not self._blanks and not self._repeats

    def check(self, look: Look) -> Fault | None:
        previous, self._previous = self._previous, look.brightness.tobytes()
        self._repeats = self._repeats + 1 if previous == self._previous else 0
        self._blanks = self._blanks + 1 if _is_blank(look) else 0
        if self._blanks >= _BLANK_FRAMES:
            return "black" if look.brightness.mean() < _DARK_LEVEL else "covered"
        return "frozen" if self._repeats >= _FROZEN_FRAMES else None


def _is_blank(look: Look) -> bool:
    """No detail beyond sensor noise and the smooth glow that light through a cover makes."""
    curvature = cv2.Laplacian(look.brightness, cv2.CV_32F)[1:-1, 1:-1].ravel()
    detail_squared = float(curvature @ curvature) / curvature.size / 20  # 1 for unit white noise
    return detail_squared < _MIN_DETAIL**2 + 1.4 * min(look.grain, _MAX_GRAIN) ** 2
