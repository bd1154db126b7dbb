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


def draw_capsules(canvases: Sequence[Array], ends: Array, radii: Array, colours: Sequence[Colour]) -> None:
    """Lines with round ends, [N, 2, 2] in frame pixels, each on its own canvas. Equal ends give a disc."""
    widths = np.maximum(np.rint(2 * FINE * radii - 1), 1).astype(int).tolist()
    for canvas, (start, stop), width, colour in zip(canvases, _fixed(ends).tolist(), widths, colours, strict=True):
        if start == stop:
            cv2.circle(canvas, start, width << (_SHIFT - 1), colour, cv2.FILLED, cv2.LINE_8, _SHIFT)
        else:
            cv2.line(canvas, start, stop, colour, width, cv2.LINE_8, _SHIFT)


@dataclass(frozen=True)
class Sprite:
    """One person or prop, whole, on a canvas of its own."""

    left: int  # frame pixels; may lie outside the frame
    top: int
    depth: float
    canvas: Array  # [FINE * height, FINE * width, 4] uint8: RGB, and a part number that is 0 where nothing is drawn

    @classmethod
    def blank(cls, low: Sequence[float], high: Sequence[float], depth: float) -> "Sprite":
        """An empty sprite with room for everything between two image points."""
        left, top = int(low[0]) - 2, int(low[1]) - 2
        shape = FINE * (int(high[1]) + 2 - top), FINE * (int(high[0]) + 2 - left), 4
        return cls(left, top, depth, np.zeros(shape, np.uint8))

    @property
    def parts(self) -> Array:
        """[height, width] the part number at each frame pixel."""
        return self.canvas[::FINE, ::FINE, 3]

    def paste(self, canvas: Array, owners: Array, owner: int) -> None:
        """Draw on the frame's fine canvas, and claim the pixels of `owners` [height, width] that this covers."""
        x0, y0 = max(self.left, 0), max(self.top, 0)
        source = self.canvas[FINE * (y0 - self.top) :, FINE * (x0 - self.left) :]
        target = canvas[FINE * y0 : FINE * y0 + source.shape[0], FINE * x0 : FINE * x0 + source.shape[1]]
        if target.size:
            height, width = target.shape[:2]
            source = source[:height, :width]
            drawn = cv2.extractChannel(source, 3)
            cv2.copyTo(source, drawn, target)
            owners[y0 : y0 + height // FINE, x0 : x0 + width // FINE][drawn[::FINE, ::FINE] > 0] = owner
