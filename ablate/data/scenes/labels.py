"""People's labels, measured on what was drawn."""

from itertools import pairwise
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as coco_mask

from ...boxes.detections import Array
from .figures import Figures, Part
from .paint import Sprite
from .skeleton import KEYPOINTS

MIN_VISIBLE = 0.25  # share of the silhouette; a person who shows less is an ignore region
MIN_HEAD_VISIBLE = 0.4


def _parts_that_show(keypoint: str) -> list[Part]:
    side, _, joint = keypoint.upper().partition("_")
    if joint in ("", "EYE", "EAR"):
        return [Part.HEAD]
    limb = Part[f"{side}_ARM" if joint in ("SHOULDER", "ELBOW", "WRIST") else f"{side}_LEG"]
    return [limb, Part.TRUNK] if joint == "HIP" else [limb]


# [17, parts] a keypoint under any other part is hidden by the person's own body.
_SHOWS = np.array([np.isin(np.arange(len(Part) + 1), _parts_that_show(name)) for name in KEYPOINTS])


def label_people(figures: Figures, owners: Array, parts: Array) -> dict[int, dict[str, Any]]:
    """The COCO fields of everyone who shows, by their place in `figures`.

    `owners` and `parts` are [height, width]: who is in front at each pixel (-1 for nobody), and with which part.
    """
    masks, keypoints = _masks(owners), _keypoints(figures, owners, parts)
    heads_shown = np.bincount(owners[parts == Part.HEAD.value] + 1, minlength=len(keypoints) + 1)[1:].tolist()
    labels = {}
    for person, mask in masks.items():
        sprite, area = figures.sprites[person], int(coco_mask.area(mask))
        silhouette = np.ascontiguousarray(sprite.parts)
        head = (silhouette == Part.HEAD.value).view(np.uint8)
        visibility = area / cv2.countNonZero(silhouette)
        labels[person] = {
            "bbox": _box(sprite, silhouette),
            "vbox": coco_mask.toBbox(mask).astype(int).tolist(),
            "hbox": _box(sprite, head),
            "head_ignore": int(heads_shown[person] <= MIN_HEAD_VISIBLE * cv2.countNonZero(head)),
            "area": area,
            "visibility": round(visibility, 3),
            "iscrowd": int(visibility < MIN_VISIBLE),
            "segmentation": {"size": owners.shape, "counts": mask["counts"].decode()},
            "keypoints": keypoints[person],
            "num_keypoints": len(KEYPOINTS) - keypoints[person][2::3].count(0),
        }
    return labels


def _box(sprite: Sprite, pixels: Array) -> list[int]:
    x, y, width, height = cv2.boundingRect(pixels)
    return [sprite.left + x, sprite.top + y, width, height]


def _masks(owners: Array) -> dict[int, dict[str, Any]]:
    """Each owner's compressed RLE. One pass finds everyone's runs, so nobody needs a frame-sized mask."""
    by_column = cv2.transpose(owners).ravel()
    edges = np.concatenate([[0], np.flatnonzero(by_column[1:] != by_column[:-1]) + 1, [owners.size]])
    run_owners = by_column[edges[:-1]]
    order = np.argsort(run_owners, kind="stable")[np.count_nonzero(run_owners < 0) :]
    bounds = np.stack([edges[order], edges[order + 1]], axis=1).ravel()  # start, stop, start, ... person by person
    people, firsts = (values.tolist() for values in np.unique(run_owners[order].repeat(2), return_index=True))
    lengths = np.diff(bounds, prepend=0)
    lengths[firsts] = bounds[firsts]
    runs = []
    for first, end in pairwise([*firsts, len(bounds)]):
        rest = owners.size - int(bounds[end - 1])
        runs.append({"size": owners.shape, "counts": lengths[first:end].tolist() + ([rest] if rest else [])})
    return dict(zip(people, coco_mask.frPyObjects(runs, *owners.shape), strict=True)) if people else {}


def _keypoints(figures: Figures, owners: Array, parts: Array) -> list[list[float]]:
    """Each person's x, y, flag for every keypoint: 2 visible, 1 hidden, and 0, 0, 0 outside the frame."""
    points = figures.keypoints.round(1)
    inside = ((points >= 0) & (points < owners.shape[::-1])).all(axis=2)
    points[~inside] = 0
    columns, rows = np.moveaxis(points.astype(int), 2, 0)
    is_own = owners[rows, columns] == np.arange(len(points))[:, None]
    seen = is_own & _SHOWS[np.arange(len(KEYPOINTS)), parts[rows, columns]] & ~figures.turned_away
    fields = np.empty((*inside.shape, 3), object)  # so that flags stay integers
    fields[..., :2], fields[..., 2] = points, inside * (1 + seen)
    return fields.reshape(len(points), -1).tolist()
