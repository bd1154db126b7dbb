"""How an image is placed on a network's canvas. Training, studies and bundles all use this."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from .detections import Array

PAD_VALUE = 114  # mid grey, near the mean of photographs


def fitted_sizes(sizes: ArrayLike, canvas: tuple[int, int], mode: str) -> Array:
    """[..., 2] width and height that images of `sizes` take on the canvas. Boxes scale by fitted / original."""
    original = np.asarray(sizes, np.float64)
    factors = np.asarray(canvas) / original
    if mode == "keep_aspect":
        factors = factors.min(axis=-1, keepdims=True)
    return np.maximum(np.rint(original * factors), 1).astype(np.int64)


def resize(pixels: Array, size: tuple[int, int]) -> Array:
    """Area averaging when shrinking, so that small objects do not alias; bilinear when enlarging."""
    height, width = pixels.shape[:2]
    if (width, height) == size:
        return pixels
    shrinking = size[0] <= width and size[1] <= height
    return cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if shrinking else cv2.INTER_LINEAR)


def paste(pixels: Array, canvas: Array) -> None:
    """Puts the pixels in the top left of `canvas` [H, W, 3], and pads the rest."""
    height, width = pixels.shape[:2]
    canvas[:height, :width] = pixels
    canvas[height:] = PAD_VALUE
    canvas[:height, width:] = PAD_VALUE
