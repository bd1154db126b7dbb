"""Head boxes estimated from body keypoints, for co-training on data that has no head labels."""

from dataclasses import replace

import numpy as np

from ..boxes.detections import Array, Detections, DetectionSet
from ..errors import InputError
from .dataset import Dataset

WIDTH = 0.82  # a head's width, in head heights

# Pairs of COCO keypoints, and their distance in head heights when seen square on. Turning only shortens a
# distance, so the largest estimate is the best.
NOSE, EYES, EARS, SHOULDERS, HIPS = 0, (1, 2), (3, 4), (5, 6), (11, 12)
_FACE_SPANS = [(*EARS, 0.66), (*EYES, 0.28), (0, 3, 0.55), (0, 4, 0.55), (1, 3, 0.44), (2, 4, 0.44)]
_BODY_SPANS = [(*SHOULDERS, 1.6), (5, 11, 2.3), (6, 12, 2.3)]
TOP, NECK = 12, 13  # in CrowdPose


def heads_from_keypoints(dataset: Dataset) -> Dataset:
    """Fills `heads` for the images that have none. A person whose head cannot be placed gives an ignore region."""
    flat = dataset.truth.flat
    points = flat.extras.get("keypoints")
    if points is None or points.shape[1] not in (14, 17):
        raise InputError(
            "Heads can be placed only from COCO's 17 keypoints or CrowdPose's 14, and the data has neither. "
            "Add a source with `role: heads`, or train without heads."
        )
    centres, heights = (_from_face if points.shape[1] == 17 else _from_top_and_neck)(points)
    placed = heights > 0
    half = heights[:, None] * [WIDTH / 2, 0.5]
    boxes = np.where(placed[:, None], np.hstack([centres - half, centres + half]), flat.boxes)
    heads = DetectionSet(Detections(boxes, extras={"ignore": ~placed | flat.extras["ignore"]}), dataset.truth.offsets)

    # People are the classes that have keypoints anywhere. Where they are not labelled, heads are not either.
    people = np.unique(flat.labels[(points[..., 2] > 0).any(axis=1) & (flat.labels >= 0)])
    labelled = np.asarray(dataset.labelled[:, people].all(axis=1))
    own = np.zeros(len(dataset), bool) if dataset.heads_labelled is None else dataset.heads_labelled
    heads = heads.where((np.isin(flat.labels, people) | (flat.labels < 0)) & labelled[heads.image_of_row])
    if dataset.heads is not None:
        heads = DetectionSet.stack([dataset.heads[i] if own[i] else heads[i] for i in range(len(dataset))])
    return replace(dataset, heads=heads, heads_labelled=labelled | own)


def _distance(points: Array, first: int, second: int) -> Array:
    """[N], 0 where either point is not labelled."""
    known = (points[:, first, 2] > 0) & (points[:, second, 2] > 0)
    return np.linalg.norm(points[:, first, :2] - points[:, second, :2], axis=1) * known


def _mean(points: Array, weights: Array) -> Array:
    return (points[..., :2] * weights[..., None]).sum(axis=1) / np.maximum(weights.sum(axis=1, keepdims=True), 1e-9)


def _from_face(points: Array) -> tuple[Array, Array]:
    """Centres [N, 2] and heights [N], 0 where the face has no labelled point."""
    face, body = (
        np.max([_distance(points, first, second) / span for first, second, span in spans], axis=0)
        for spans in (_FACE_SPANS, _BODY_SPANS)
    )
    # Small faces are labelled too coarsely to measure, but a near shoulder must not blow up a far head.
    heights = np.where(face > 0, np.clip(body, face, 1.5 * face), body)
    known = points[:, :5, 2] > 0
    # The ears flank the head's centre; the nose and eyes lie on its front.
    centres = _mean(points[:, :5], known * np.array([0.3, 0.5, 0.5, 3, 3]))
    centres[:, 1] -= 0.08 * heights
    return centres, heights * known.any(axis=1)


def _from_top_and_neck(points: Array) -> tuple[Array, Array]:
    top, neck = points[:, TOP, :2], points[:, NECK, :2]
    return top + 0.45 * (neck - top), 0.9 * _distance(points, TOP, NECK)
