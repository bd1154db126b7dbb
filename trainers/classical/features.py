"""OpenCV's HOG features over a whole picture, at every scale."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count

import cv2
import numpy as np

from ablate.boxes.detections import Array

CELL = 8  # pixels
CHANNELS = 36  # of a block: 2 x 2 cells of 9 orientations
BORDER = 2 * CELL  # around each level, so that a window can hold an object at the picture's edge


def hog_blocks(pixels: Array, cell: int) -> Array:
    """[36, rows, columns] float32. Block (y, x) covers two cells each way, from pixel (y, x) * cell."""
    rows, columns = pixels.shape[0] // cell, pixels.shape[1] // cell
    whole, block, step = (columns * cell, rows * cell), (2 * cell, 2 * cell), (cell, cell)
    hog = cv2.HOGDescriptor(whole, block, step, step, 9, 1, -1, cv2.HOGDescriptor_L2Hys, 0.2, True)
    return as_blocks(hog.compute(pixels[: whole[1], : whole[0]]), rows - 1, columns - 1)


def as_blocks(descriptor: Array, rows: int, columns: int) -> Array:
    """From OpenCV's order, which goes column by column."""
    return np.ascontiguousarray(np.reshape(descriptor, (columns, rows, CHANNELS)).T, np.float32)


@dataclass(frozen=True, eq=False)
class Level:
    """A piece of a canvas at one scale: its pixel p lies at `origin + p / scale` there. Both are (x, y)."""

    pixels: Array
    origin: Array
    scale: Array

    @cached_property
    def coarse(self) -> Array:
        return hog_blocks(self.pixels, CELL)

    @cached_property
    def fine(self) -> Array:
        """At twice the resolution, for parts."""
        return hog_blocks(self.pixels, CELL // 2)

    def boxes(self, rows: Array, columns: Array, box: Array) -> Array:
        """[N, 4] on the canvas: `box`, in a window's pixels, for the windows that start at these blocks."""
        corners = np.stack([columns, rows, columns, rows], axis=-1) * CELL
        return (corners + box) / np.tile(self.scale, 2) + np.tile(self.origin, 2)


def pyramid(canvas: Array, zoom: float, levels_per_octave: int, windows: Sequence[Array]) -> Iterator[Level]:
    """From `zoom` times the canvas, down to the last level that holds one of the `windows` (width, height)."""
    size = np.array(canvas.shape[1::-1])
    for step in count():
        scaled = np.rint(size * zoom * 2 ** (-step / levels_per_octave)).astype(int)
        if scaled.min() < 2 * CELL or not any((scaled + 2 * BORDER >= window).all() for window in windows):
            return
        pixels = cv2.copyMakeBorder(_resized(canvas, scaled), *[BORDER] * 4, cv2.BORDER_REPLICATE)
        yield Level(pixels, -BORDER * size / scaled, scaled / size)


def patch(canvas: Array, centre: Array, size: Array, scale: float) -> Level:
    """A level of `size` pixels around `centre`. Past the canvas, its edge is repeated."""
    low = np.rint(centre - size / scale / 2).astype(int)
    high = np.maximum(np.rint(centre + size / scale / 2).astype(int), low + 1)
    rows, columns = np.arange(low[1], high[1]), np.arange(low[0], high[0])
    pixels = canvas.take(rows, axis=0, mode="clip").take(columns, axis=1, mode="clip")
    return Level(_resized(pixels, size), low, size / (high - low))


def _resized(pixels: Array, size: Array) -> Array:
    """Bilinear, by halves so that nothing aliases. Area averaging would take as long as the features."""
    while pixels.shape[1] > 2 * size[0] and pixels.shape[0] > 2 * size[1]:
        pixels = cv2.resize(pixels, (pixels.shape[1] // 2, pixels.shape[0] // 2))
    return cv2.resize(pixels, tuple(size.tolist()))
