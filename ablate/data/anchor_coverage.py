"""How well anchors on a real grid can overlap boxes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ..boxes.detections import Array


def best_anchor_iou(boxes: Array, levels: Sequence[ArrayLike], strides: Sequence[int]) -> Array:
    """[N] for boxes [N, 4] on the canvas. Each level has a stride, and anchors [K, 2] of width and height."""
    sizes, centres = boxes[:, 2:] - boxes[:, :2], (boxes[:, 2:] + boxes[:, :2]) / 2
    best = np.zeros(len(boxes))
    for shapes, stride in zip(levels, strides, strict=True):
        offsets = np.abs(centres - (np.maximum(centres // stride, 0) + 0.5) * stride)  # the nearest cell is the best
        for shape in np.asarray(shapes):
            shared = np.clip((sizes + shape) / 2 - offsets, 0, np.minimum(sizes, shape)).prod(axis=1)
            best = np.maximum(best, shared / (sizes.prod(axis=1) + shape.prod() - shared))
    return best
