"""Overlap of things that are not boxes: poses and ellipses."""

import cv2
import numpy as np

from ..boxes.detections import Array, Detections, DetectionSet
from ..boxes.skeletons import SKELETONS
from .pairs import Pairs

_CORNERS = 64  # of the polygon that stands for an ellipse


def keypoint_similarity(found: Detections, truth: Detections) -> Array:
    """[detections, truths] COCO's OKS. For a truth without labelled keypoints, distances are to its tripled box."""
    points, real = found.extras["keypoints"][:, None, :, :2].astype(float), truth.extras["keypoints"].astype(float)
    labelled = real[..., 2] > 0  # [truths, K]
    bare: Array = labelled.sum(axis=1, keepdims=True) == 0
    low, high = truth.boxes[:, None, :2].astype(float), truth.boxes[:, None, 2:].astype(float)
    nearest = np.where(bare[..., None], points.clip(2 * low - high, 2 * high - low), real[..., :2])
    scale = 8 * SKELETONS[real.shape[1]].sigmas ** 2 * (truth.extras["area"][:, None] + np.spacing(1))
    used = labelled | bare
    return (np.exp(-np.square(points - nearest).sum(axis=3) / scale) * used).sum(axis=2) / used.sum(axis=1)


def keypoint_pairs(detections: DetectionSet, truth: DetectionSet, least: float) -> Pairs:
    rows, truths, similarities = [np.empty(0, np.int64)], [np.empty(0, np.int64)], [np.empty(0)]
    for image in np.flatnonzero((detections.counts > 0) & (truth.counts > 0)).tolist():
        found, real = detections[image], truth[image]
        similarity = keypoint_similarity(found, real)
        row, column = np.nonzero((similarity >= least) & ((found.labels[:, None] == real.labels) | (real.labels < 0)))
        rows.append(row + detections.offsets[image])
        truths.append(column + truth.offsets[image])
        similarities.append(similarity[row, column])
    starts = np.searchsorted(np.concatenate(rows), np.arange(len(detections.flat) + 1))
    overlaps = np.concatenate(similarities)
    return Pairs(starts, np.concatenate(truths), overlaps).with_overlaps(overlaps)


def outlines(shapes: DetectionSet, sizes: Array) -> list[Array]:
    """Each row as a convex polygon: its `ellipse` if it has one, else its box. It is cut to the image."""
    if "ellipse" in shapes.flat.extras:
        major, minor, angle, x, y = shapes.flat.extras["ellipse"].astype(float).T[..., None]
        step = 2 * np.pi / _CORNERS
        turn = np.arange(_CORNERS) * step
        rim = (major * np.cos(turn) + 1j * minor * np.sin(turn)) * np.sqrt(step / np.sin(step))  # keeps the area
        points = rim * np.exp(1j * angle) + x + 1j * y
        polygons = np.stack([points.real, points.imag], axis=-1).astype(np.float32)
    else:
        polygons = _corners(shapes.flat.boxes)
    far = np.where(sizes > 0, sizes, polygons.max(initial=0) + 1)  # of an image of unknown size, two edges are known
    frames = _corners(np.hstack([np.zeros_like(far), far]).astype(np.float32))[shapes.image_of_row]
    return [_cut(polygon, frame) for polygon, frame in zip(polygons, frames, strict=True)]


def polygon_iou(first: Array, second: Array) -> float:
    shared = cv2.intersectConvexConvex(first, second)[0] if len(first) and len(second) else 0
    return shared / (cv2.contourArea(first) + cv2.contourArea(second) - shared) if shared > 0 else 0.0


def _corners(boxes: Array) -> Array:
    return np.ascontiguousarray(boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]])


def _cut(polygon: Array, frame: Array) -> Array:
    if polygon.min() >= 0 and np.all(polygon <= frame[2]):
        return polygon
    area, inside = cv2.intersectConvexConvex(polygon, frame)
    return inside if area > 0 else polygon[:0]
