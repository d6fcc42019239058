"""From a file, a PIL image or an array to the square RGB frame that the graphs take."""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

import cv2
import msgspec
import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from acclimate.errors import InputError
from acclimate.formats.arrays import Array, Pixels

Channels = Literal["rgb", "bgr"]
ImageLike = Array | Image.Image | str | os.PathLike[str]
Region = tuple[float, float, float, float]
"""Left, top, width and height, as shares of the frame, so that it outlasts a change of size."""
MAX_PIXELS = 80_000_000

_Positive = Annotated[float, msgspec.Meta(gt=0)]
_FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}
_FILE_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "TIFF")


class Recipe(msgspec.Struct, frozen=True):
    """Resize the short side to `size / crop`, cut out the centre, then normalise.

    Normalisation is part of the graphs, so frames stay uint8.
    """

    size: Annotated[int, msgspec.Meta(ge=32, le=1024)]
    crop: Annotated[float, msgspec.Meta(ge=0.1, le=1)]
    interpolation: Literal["bilinear", "bicubic"]
    mean: tuple[float, float, float]
    deviation: tuple[_Positive, _Positive, _Positive]


def prepare(
    image: ImageLike, recipe: Recipe, channels: Channels | None = None, region: Region | None = None
) -> Pixels:
    """A new (size, size, 3) RGB frame. An array must say the order of its `channels`."""
    if isinstance(image, np.ndarray):
        _check_array(image, channels)
        frame = _fit(part := _cut(image, region), recipe)
        if channels == "bgr":
            return np.asarray(cv2.cvtColor(frame, cv2.COLOR_BGR2RGB), np.uint8)
        return frame.copy() if frame is part else frame
    if isinstance(image, Image.Image | str | os.PathLike):
        # JPEG can skip detail while it decodes. Twice the target is left for the filter.
        side = 2 * recipe.size / recipe.crop / (min(check_region(region)[2:]) if region else 1)
        return _fit(_cut(decode(image, math.ceil(side)), region), recipe)
    raise InputError(
        f"cannot classify a {type(image).__name__}: pass a NumPy array, a PIL image or a path"
    )


def check_region(region: Sequence[float]) -> Region:
    if len(region) == 4:
        left, top, width, height = region
        if min(left, top) >= 0 and 0 < width <= 1.001 - left and 0 < height <= 1.001 - top:
            return left, top, width, height
    raise InputError(
        "a region is left, top, width and height, as shares of the frame from 0 to 1: "
        "0.5,0,0.5,1 is the right half"
    )


def _cut(pixels: Pixels, region: Region | None) -> Pixels:
    if region is None:
        return pixels
    left, top, width, height = check_region(region)
    rows, columns = pixels.shape[:2]
    y, x = min(round(top * rows), rows - 1), min(round(left * columns), columns - 1)
    return pixels[y : y + max(round(height * rows), 1), x : x + max(round(width * columns), 1)]


def decode(source: Image.Image | str | os.PathLike[str], enough: int | None = None) -> Pixels:
    """An upright RGB array from an image in any of the common modes.

    A JPEG file may come out smaller, but keeps `enough` pixels on its short side.
    """
    name = Path(source) if isinstance(source, str | os.PathLike) else "the image"
    try:
        if isinstance(source, Image.Image):
            return _upright_rgb(source, name)
        with Image.open(Path(source), formats=_FILE_FORMATS) as image:
            return _upright_rgb(image, name, enough)
    except InputError:
        raise
    except UnidentifiedImageError as error:
        raise InputError(f"{name} is not a JPEG, PNG, WebP, BMP or TIFF image") from error
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {name}: {reason}; check or replace the file") from error


def _upright_rgb(image: Image.Image, name: object, enough: int | None = None) -> Pixels:
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise InputError(
            f"{name} is {image.width}x{image.height}; the limit is {MAX_PIXELS:,} pixels"
        )
    if enough:
        image.draft(None, (enough, enough))
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I;16"):  # convert() would clip these to white
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode in ("I", "F"):
        raise InputError(f"{name} has 32-bit pixels of unknown range: save it with 8 or 16 bits")
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _check_array(array: Array, channels: str | None) -> None:
    if array.dtype != np.uint8:
        raise InputError(f"the array is {array.dtype}: pass uint8 pixels from 0 to 255")
    if array.ndim != 3 or array.shape[2] != 3 or not 0 < array.size <= 3 * MAX_PIXELS:
        raise InputError(
            f"the array has shape {array.shape}: pass one frame shaped (height, width, 3), "
            f"of at most {MAX_PIXELS:,} pixels"
        )
    if channels not in ("rgb", "bgr"):
        raise InputError('an array needs channels="bgr" (as from OpenCV) or channels="rgb"')


def _fit(pixels: Pixels, recipe: Recipe) -> Pixels:
    """torchvision's antialiased Resize and CenterCrop, computing only the part that is kept."""
    height, width = pixels.shape[:2]
    size, short = recipe.size, math.floor(recipe.size / recipe.crop)
    if height == width == size == short:
        return pixels
    box = []
    for length in (width, height):
        resized = int(short * length / min(height, width))
        start, scale = round((resized - size) / 2), length / resized
        box.append((start * scale, min((start + size) * scale, length)))
    (left, right), (top, bottom) = box
    # Keep what the filter can reach, and halve it while at least twice the target is left:
    # the filter's cost grows with its input, and OpenCV averages 2x2 blocks far faster.
    reach = math.ceil(2 * max(scale, 1))
    x, y = max(int(left) - reach, 0), max(int(top) - reach, 0)
    part: Array = pixels[y : math.ceil(bottom) + reach, x : math.ceil(right) + reach]
    step = 1
    while scale / step >= 4:
        rows, columns = part.shape[0] // 2, part.shape[1] // 2
        part = cv2.resize(
            part[: 2 * rows, : 2 * columns], (columns, rows), interpolation=cv2.INTER_AREA
        )
        step *= 2
    window = (
        (left - x) / step,
        (top - y) / step,
        min((right - x) / step, part.shape[1]),
        min((bottom - y) / step, part.shape[0]),
    )
    image = Image.fromarray(np.ascontiguousarray(part))
    return np.asarray(image.resize((size, size), _FILTERS[recipe.interpolation], box=window))
