"""What a user would write without Acclimate: python plain_script.py MODEL SOURCE SIZE CROP FILTER

It reads with OpenCV, and resizes with Pillow as the model's recipe does. With FILTER `none` it
only decodes.
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnxruntime
from PIL import Image


def frames(source: Path) -> Iterator[Any]:
    if source.is_dir():
        yield from (cv2.imread(str(path)) for path in sorted(source.iterdir()))
        return
    capture = cv2.VideoCapture(str(source))
    while (result := capture.read())[0]:
        yield result[1]


def main(model: str, source: str, size: int, crop: float, interpolation: str) -> None:
    options = onnxruntime.SessionOptions()
    # Not the default, but faster here: spinning workers would take cores from the decoder.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    for frame in frames(Path(source)):
        if interpolation == "none":
            continue
        image = Image.fromarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB))
        width, height = (int(int(size / crop) * side / min(image.size)) for side in image.size)
        left, top = round((width - size) / 2), round((height - size) / 2)
        image = image.resize((width, height), Image.Resampling[interpolation.upper()])
        pixels = np.asarray(image.crop((left, top, left + size, top + size)))
        print(session.run(["logits"], {"image": pixels[None]})[0].argmax())


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), float(sys.argv[4]), sys.argv[5])
