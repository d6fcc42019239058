"""The upload: one preprocessed frame as a JPEG, with the descriptors that JPEG would change."""

import io
from dataclasses import dataclass

import cv2
import msgspec
import numpy as np
from PIL import Image

from acclimate.errors import FormatError, InputError
from acclimate.formats.arrays import Pixels
from acclimate.formats.container import Container, Name
from acclimate.formats.descriptor import Descriptor
from acclimate.formats.preprocess import decode

MAX_BYTES = 4 * 2**20
_MIN_SIDE, _MAX_SIDE = 32, 1024
# High quality and full chroma: a profile must learn the sensor's noise, not JPEG's.
_QUALITY = 92
_FULL_CHROMA = cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444
_LOW_CONTRAST = 32  # in grey levels of deviation. Most photos have 40 to 70


class Header(msgspec.Struct, frozen=True):
    model_id: Name
    frame_descriptor: Descriptor
    condition_descriptor: Descriptor
    """The device's mean over many frames. One frame is too noisy to name a condition."""


_FILE = Container("upload", 1, Header, MAX_BYTES)


def flatness(frame: Pixels) -> float:
    """The gain that the frame needs to reach a usual contrast: 1 for most."""
    deviation = float(np.sqrt(np.mean(np.square(cv2.meanStdDev(frame)[1]))))
    return max(_LOW_CONTRAST / (deviation + 1e-3), 1)


@dataclass(frozen=True)
class Upload:
    header: Header
    jpeg: bytes

    @classmethod
    def of(cls, header: Header, frame: Pixels) -> "Upload":
        """JPEG's steps shrink with the frame's contrast, or they would erase a dim one's detail."""
        quality = cv2.IMWRITE_JPEG_QUALITY, round(100 - (100 - _QUALITY) / flatness(frame))
        bgr = cv2.cvtColor(frame, cv2.COLOR_RGB2BGR)
        _, jpeg = cv2.imencode(".jpg", bgr, (*quality, *_FULL_CHROMA))
        return cls(header, jpeg.tobytes())

    def encode(self) -> bytes:
        return _FILE.pack(self.header, {"jpeg": np.frombuffer(self.jpeg, np.uint8)})

    @classmethod
    def decode(cls, data: bytes) -> "Upload":
        header, tensors = _FILE.unpack(data)
        return cls(header, _FILE.tensor(tensors, "jpeg", "uint8", None).tobytes())

    def frame(self) -> Pixels:
        try:
            with Image.open(io.BytesIO(self.jpeg), formats=["JPEG"]) as image:
                if image.width != image.height or not _MIN_SIDE <= image.width <= _MAX_SIDE:
                    raise FormatError(
                        f"an upload's image is a square of {_MIN_SIDE} to {_MAX_SIDE} pixels a side"
                    )
                return decode(image)
        except (OSError, InputError, Image.DecompressionBombError) as error:
            raise FormatError("the upload does not hold a readable JPEG image") from error
