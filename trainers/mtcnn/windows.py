"""Windows: boxes of one shape, the pixels in them, and the offsets from them to objects. Boxes are [N, 4] xyxy."""

import math

import cv2
import numpy as np

from ablate.boxes.detections import Array
from ablate.boxes.resize import PAD_VALUE

Size = tuple[int, int]  # width, height

MAX_OFFSET = 0.45  # under a half, so that two corners never cross


def around(centres: Array, sizes: Array, window: Size) -> Array:
    """Boxes shaped like the window. `centres` is [N, 2], and `sizes` [N] holds square roots of areas."""
    halves = sizes[:, None] * np.divide(window, 2 * math.sqrt(math.prod(window)))
    return np.hstack([centres - halves, centres + halves])


def sizes_of(boxes: Array) -> Array:
    return np.sqrt(np.prod(boxes[:, 2:] - boxes[:, :2], axis=1))


def reshaped(boxes: Array, window: Size) -> Array:
    """The same centres and areas, in the window's shape. The source makes squares, which suit only faces."""
    return around((boxes[:, :2] + boxes[:, 2:]) / 2, sizes_of(boxes), window)


def offsets_to(boxes: Array, windows: Array) -> Array:
    """How far each corner has to move, in shares of its window's sides."""
    return (boxes - windows) / np.tile(windows[:, 2:] - windows[:, :2], 2)


def moved_by(offsets: Array, windows: Array) -> Array:
    return windows + np.clip(offsets, -MAX_OFFSET, MAX_OFFSET) * np.tile(windows[:, 2:] - windows[:, :2], 2)


class Octaves:
    """An image at every halving of its size, so that a crop costs the same whatever its box, and does not alias."""

    def __init__(self, pixels: Array) -> None:
        self.size: Size = pixels.shape[1], pixels.shape[0]
        self._octaves = [pixels]
        while min(pixels.shape[:2]) > 2:
            pixels = cv2.copyMakeBorder(pixels, 0, len(pixels) % 2, 0, pixels.shape[1] % 2, cv2.BORDER_REPLICATE)
            pixels = cv2.resize(pixels, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
            self._octaves.append(pixels)

    def crops(self, boxes: Array, size: Size) -> Array:
        """[N, height, width, 3] uint8. What lies outside the image is grey, like a canvas's padding."""
        steps = (boxes[:, 2:] - boxes[:, :2]) / np.array(size)  # image pixels per crop pixel
        octaves = np.clip(np.rint(np.log2(steps.max(axis=1))), 0, len(self._octaves) - 1).astype(int)
        shrunk = 2.0 ** octaves[:, None]
        maps = np.zeros((len(boxes), 2, 3))  # from the centres of a crop's pixels to those of its octave's
        maps[:, [0, 1], [0, 1]] = steps / shrunk
        maps[:, :, 2] = (boxes[:, :2] + steps / 2) / shrunk - 0.5
        crops = np.empty((len(boxes), size[1], size[0], 3), np.uint8)
        flags, grey = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, (PAD_VALUE,) * 3
        for crop, octave, affine in zip(crops, octaves, maps, strict=True):
            cv2.warpAffine(self._octaves[octave], affine, size, crop, flags, cv2.BORDER_CONSTANT, grey)
        return crops
