"""Overlap of xyxy boxes in plain NumPy, for sets small enough to compare all with all."""

import numpy as np

from .detections import Array


def areas(boxes: Array) -> Array:
    """[...] float64."""
    return np.subtract(boxes[..., 2], boxes[..., 0], dtype=float) * np.subtract(
        boxes[..., 3], boxes[..., 1], dtype=float
    )


def iou_matrix(first: Array, second: Array) -> Array:
    """[N, M] for boxes [N, 4] and [M, 4]. It is 0 where either box is empty."""
    sides = np.minimum(first[:, None, 2:], second[:, 2:]) - np.maximum(first[:, None, :2], second[:, :2])
    shared = np.prod(np.maximum(sides, 0), axis=2, dtype=float)
    return shared / np.where(shared > 0, areas(first)[:, None] + areas(second) - shared, 1)
