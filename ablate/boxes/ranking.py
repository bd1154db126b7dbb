"""Ordering boxes by score."""

from itertools import pairwise

import numpy as np

from .detections import Array, DetectionSet


def best_first(scores: Array, offsets: Array | None = None) -> Array:
    """[N] rows by falling float32 score, within each image if `offsets` are given. Ties keep their order.

    Score and row share one 64-bit integer, which NumPy sorts with SIMD: several times as fast as a stable argsort.
    """
    bits = (np.float32(0) - scores.astype(np.float32, copy=False)).view(np.int32)  # 0 - x: -0 and 0 become one
    keys = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64)  # integers in the order of the floats
    keys <<= 32
    keys |= np.arange(len(keys))
    for start, stop in pairwise([0, len(keys)] if offsets is None else offsets.tolist()):
        keys[start:stop].sort()
    keys &= 0xFFFFFFFF
    return keys


def keep_best(detections: DetectionSet, min_score: float, max_boxes: int | None) -> DetectionSet:
    """Each image's boxes best first, without those below `min_score` or past `max_boxes`."""
    order = best_first(detections.flat.scores, detections.offsets)
    keep = detections.flat.scores[order] >= min_score
    if max_boxes is not None:
        keep &= np.arange(len(order)) - np.repeat(detections.offsets[:-1], detections.counts) < max_boxes
    rows = np.flatnonzero(keep)
    return DetectionSet(detections.flat[order[rows]], np.searchsorted(rows, detections.offsets))
