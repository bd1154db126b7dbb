"""Flat shapes on a canvas finer than the frame, which smooths their edges once it is shrunk."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from ...boxes.detections import Array

FINE = 2  # canvas pixels per frame pixel, each way
_SHIFT = 4  # OpenCV takes sub-pixel positions in fixed point

Colour = Sequence[float]


def palette(codes: str) -> Array:
    """[N, 3] RGB from hex codes separated by spaces."""
    return np.frombuffer(bytes.fromhex(codes), np.uint8).reshape(-1, 3).astype(np.float64)


def pick(rng: np.random.Generator, colours: Array, spread: float = 10) -> Array:
    """One colour of a palette, a little changed."""
    return colours[rng.integers(len(colours))] + rng.uniform(-spread, spread, 3)


def rectangles(boxes: Array) -> Array:
    """[N, 4] xyxy to [N, 4, 2] corners."""
    return boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]


def _fixed(points: Array) -> Array:
    return np.rint((points * FINE - 0.5) * (1 << _SHIFT)).astype(np.int32)


def draw_polygons(canvas: Array, corners: Array, colours: Sequence[Colour]) -> None:
    """Convex polygons, [N, corners, 2] in frame pixels."""
    for polygon, colour in zip(_fixed(corners), colours, strict=True):
        cv2.fillConvexPoly(canvas, polygon, colour, cv2.LINE_8, _SHIFT)


def draw_capsules(canvas: Array, ends: Array, radii: Array, colours: Sequence[Colour]) -> None:
    """Lines with round ends, [N, 2, 2] in frame pixels. Equal ends give a disc."""
    widths = np.maximum(np.rint(2 * FINE * radii - 1), 1).astype(int).tolist()
    for (start, stop), width, colour in zip(_fixed(ends).tolist(), widths, colours, strict=True):
        cv2.line(canvas, start, stop, colour, width, cv2.LINE_8, _SHIFT)


@dataclass(frozen=True)
class Sprite:
    """One person or prop, whole, on a canvas of its own."""

    left: int  # frame pixels; may lie outside the frame
    top: int
    depth: float
    canvas: Array  # [FINE * height, FINE * width, 4] uint8: RGB, and a part number that is 0 where nothing is drawn

    @classmethod
    def blank(cls, low: Array, high: Array, depth: float) -> "Sprite":
        """An empty sprite with room for everything between two image points."""
        left, top = int(low[0]) - 2, int(low[1]) - 2
        shape = FINE * (int(high[1]) + 2 - top), FINE * (int(high[0]) + 2 - left), 4
        return cls(left, top, depth, np.zeros(shape, np.uint8))

    @property
    def parts(self) -> Array:
        """[height, width] the part number at each frame pixel."""
        return self.canvas[::FINE, ::FINE, 3]

    def window(self, size: tuple[int, int], scale: int = 1) -> tuple[tuple[slice, slice], tuple[slice, slice]]:
        """The overlap with a frame of this size, as slices of the frame and of the sprite. It may be empty."""
        height, width = self.parts.shape
        x0, y0 = max(self.left, 0), max(self.top, 0)
        x1, y1 = max(min(self.left + width, size[0]), x0), max(min(self.top + height, size[1]), y0)

        def moved(dx: int, dy: int) -> tuple[slice, slice]:
            return slice(scale * (y0 - dy), scale * (y1 - dy)), slice(scale * (x0 - dx), scale * (x1 - dx))

        return moved(0, 0), moved(self.left, self.top)
