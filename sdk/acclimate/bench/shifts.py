"""Changes of condition for test streams: what cameras meet, and ImageNet-C's corruptions."""

from collections.abc import Callable

import cv2
import numpy as np

from acclimate.errors import InputError
from acclimate.formats.arrays import Array, Pixels

Shift = Callable[[Array, float, np.random.Generator], Array]
"""Takes float RGB from 0 to 255 and a strength from 0 to 1."""


def _low_light(image: Array, strength: float, rng: np.random.Generator) -> Array:
    """Less light, partly made up by gain, which brings up shot and read noise."""
    signal = image * (1 - 0.8 * strength)
    variance = strength**2 * (1.5 * signal + 30)
    return np.asarray(signal + np.sqrt(variance) * rng.standard_normal(image.shape, np.float32))


def _haze(image: Array, strength: float, rng: np.random.Generator) -> Array:
    """Even fog: little contrast is left above a bright veil."""
    return np.asarray(image + strength * (0.92 * (185 - image) + rng.normal(0, 0.5, image.shape)))


def _infrared(image: Array, strength: float, rng: np.random.Generator) -> Array:
    """Monochrome, led by the red channel, under an illuminator that favours the centre."""
    y, x = np.ogrid[-1 : 1 : len(image) * 1j, -1 : 1 : image.shape[1] * 1j]
    grey = cv2.GaussianBlur(image @ np.array([0.7, 0.3, 0]), (0, 0), 1.2)
    grey = grey * (1.1 - 0.4 * (x**2 + y**2)) + rng.normal(0, 8, grey.shape)
    return np.asarray(image + strength * (grey[..., None] - image))


def _smeared_lens(image: Array, strength: float, _: np.random.Generator) -> Array:
    """Grease that blurs and veils some parts of the view more than others, always the same."""
    blotches = np.random.default_rng(7).uniform(0.6, 1.1, (5, 5)).astype(np.float32)
    grease = cv2.resize(blotches, image.shape[1::-1], interpolation=cv2.INTER_CUBIC)
    veiled = 0.7 * cv2.GaussianBlur(image, (0, 0), 3.5, sigmaY=1.5) + 55
    return np.asarray(image + strength * grease.clip(0, 1)[..., None] * (veiled - image))


def _colour_cast(image: Array, strength: float, _: np.random.Generator) -> Array:
    """Sodium street light."""
    return np.asarray(image * (1 + strength * np.array([0.15, -0.3, -0.85])))


def _sensor_noise(image: Array, strength: float, rng: np.random.Generator) -> Array:
    return np.asarray(image + 4 * strength * rng.standard_normal(image.shape, np.float32))


def _covered(image: Array, strength: float, rng: np.random.Generator) -> Array:
    glow = np.linspace(30, 60, len(image))[:, None, None] * np.array([1, 0.6, 0.5])
    return np.asarray(image + strength * (glow + rng.normal(0, 3, image.shape) - image))


CAMERA_SHIFTS: dict[str, Shift] = {
    "clean": lambda image, *_: image,
    "low_light": _low_light,
    "haze": _haze,
    "infrared": _infrared,
    "smeared_lens": _smeared_lens,
    "colour_cast": _colour_cast,
    "sensor_noise": _sensor_noise,
    "covered": _covered,
}


def shifted(frame: Pixels, name: str, severity: float, seed: int) -> Pixels:
    """The frame under a camera shift, at any severity up to 5, or a corruption, at 1 to 5."""
    if name in CAMERA_SHIFTS:
        rng = np.random.default_rng(seed)
        result = CAMERA_SHIFTS[name](frame.astype(np.float32), severity / 5, rng)
        return np.asarray(np.rint(result).clip(0, 255), np.uint8)
    try:
        import imagecorruptions
    except ImportError as error:
        raise InputError(
            f'{name} needs the corruption library: pip install ".[bench]" && '
            "pip install --no-deps imagecorruptions-imaug"
        ) from error
    np.random.seed(seed)  # the library draws from the global generator, except in these two
    own = {"seed": seed} if name in ("glass_blur", "impulse_noise") else {}
    return np.asarray(imagecorruptions.corrupt(frame, int(severity), name, **own), np.uint8)
