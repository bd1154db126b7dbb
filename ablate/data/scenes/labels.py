"""A person's labels, measured on what was drawn."""

from typing import Any

import cv2
import numpy as np
from pycocotools import mask as coco_mask

from ...boxes.detections import Array
from .figures import Figure, Part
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


def label_person(figure: Figure, owners: Array, owner: int) -> dict[str, Any] | None:
    """The COCO fields of one person, or None if no pixel shows them.

    `owners` is [height, width], the number of the person in front at each pixel.
    """
    sprite, (height, width) = figure.sprite, owners.shape
    in_frame, in_sprite = sprite.window((width, height))
    shown = owners[in_frame] == owner
    area = int(np.count_nonzero(shown))
    if not area:
        return None
    parts = np.ascontiguousarray(sprite.parts)
    visible = np.zeros(parts.shape, bool)
    visible[in_sprite] = shown
    head = parts == Part.HEAD.value
    mask = np.zeros((height, width), np.uint8, order="F")
    mask[in_frame] = shown

    def box(pixels: Array) -> list[int]:
        x, y, w, h = cv2.boundingRect(pixels.view(np.uint8))
        return [sprite.left + x, sprite.top + y, w, h]

    keypoints = _keypoints(figure, parts * visible, (width, height))
    share = area / np.count_nonzero(parts)
    return {
        "bbox": box(parts),
        "vbox": box(visible),
        "hbox": box(head),
        "head_ignore": int(np.count_nonzero(head & visible) <= MIN_HEAD_VISIBLE * np.count_nonzero(head)),
        "area": area,
        "visibility": round(float(share), 3),
        "iscrowd": int(share < MIN_VISIBLE),
        "segmentation": {"size": [height, width], "counts": coco_mask.encode(mask)["counts"].decode()},
        "keypoints": keypoints,
        "num_keypoints": sum(flag > 0 for flag in keypoints[2::3]),
    }


def _keypoints(figure: Figure, visible_parts: Array, size: tuple[int, int]) -> list[float]:
    """x, y, flag for each: 2 visible, 1 hidden, and 0, 0, 0 outside the frame."""
    points = figure.keypoints.round(1)
    columns, rows = (np.floor(points).astype(int) - (figure.sprite.left, figure.sprite.top)).T
    seen = _SHOWS[np.arange(len(KEYPOINTS)), visible_parts[rows, columns]] & ~figure.turned_away
    fields: list[float] = []
    for (x, y), is_seen in zip(points.tolist(), seen.tolist(), strict=True):
        fields += (x, y, 1 + is_seen) if 0 <= x < size[0] and 0 <= y < size[1] else (0, 0, 0)
    return fields
