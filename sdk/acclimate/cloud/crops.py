"""The part of a frame that a training step sees."""

from typing import NamedTuple

import numpy as np

from acclimate.formats.arrays import Array, Pixels

_SHARE = 5 / 7  # of the frame's side: half the pixels, half the time
_MIN_SIDE = 128


class Crops(NamedTuple):
    """One square for each frame. None is resized, which would change the noise or blur to learn."""

    frame_side: int
    side: int
    corners: Array
    """Top and left."""
    mirrored: Array

    @classmethod
    def draw(cls, frames: Pixels, rng: np.random.Generator) -> "Crops":
        count, frame_side = frames.shape[:2]
        side = max(round(_SHARE * frame_side), min(frame_side, _MIN_SIDE))
        corners = rng.integers(0, frame_side - side + 1, (count, 2))
        return cls(frame_side, side, corners, np.asarray(rng.random(count) < 0.5))

    def cut(self, frames: Pixels) -> Pixels:
        return np.stack(
            [
                frame[top : top + self.side, left : left + self.side][:, :: -1 if mirrored else 1]
                for frame, (top, left), mirrored in zip(
                    frames, self.corners, self.mirrored, strict=True
                )
            ]
        )

    def centres(self, cells: int) -> Array:
        """Where each cell of a feature map lies in its frame: x and y, from -1 to 1.

        A padded, strided convolution centres a cell on its first pixel.
        """
        steps = np.arange(cells) * self.side / cells + 0.5
        y = self.corners[:, :1] + steps
        x = self.corners[:, 1:] + np.where(self.mirrored[:, None], self.side - steps, steps)
        places = np.stack(np.broadcast_arrays(x[:, None, :], y[:, :, None]), axis=-1)
        return np.asarray(2 * places / self.frame_side - 1, np.float32)
