"""Bringing labels into the pixels of the decoded image, which may be scaled or turned against the labelled one."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as coco_mask

from ..boxes.detections import Array, Detections
from .dataset import Problem
from .facts import Facts
from .limits import MAX_PIXELS_PER_IMAGE
from .readers.labels import Labels, objects_array

NOMINAL_SIZE = (1000, 1000)  # for labels in shares of an image that is missing; overlaps do not depend on it

# By EXIF orientation: from the stored frame to the upright one, both scaled to 0-1.
_TURNS = {
    5: [[0, 1, 0], [1, 0, 0]],
    6: [[0, -1, 1], [1, 0, 0]],
    7: [[0, -1, 1], [-1, 0, 1]],
    8: [[0, 1, 0], [-1, 0, 1]],
}


def place(labels: Labels, facts: Sequence[Facts]) -> tuple[Detections, Array, list[Problem]]:
    """The rows in the images' own pixels, with masks as RLE; the images' sizes [images, 2]; what had to be done."""
    unknown = NOMINAL_SIZE if labels.relative else (0, 0)
    sizes = np.array(
        [
            (one.width, one.height) if one.digest else image.size if image.width else unknown
            for one, image in zip(facts, labels.images, strict=True)
        ],
        np.int64,
    ).reshape(-1, 2)
    maps = np.tile(np.eye(2, 3), (len(sizes), 1, 1))  # [images, 2, 3] affine
    problems: list[Problem] = []
    if labels.relative:
        maps *= sizes[:, :, None]
    else:
        problems = _reconcile(labels, facts, sizes, maps)
    rows = labels.rows
    extras = dict(rows.extras)
    boxes = rows.boxes
    if labels.relative or problems:
        boxes = _map_boxes(boxes, maps, labels.owners)
        for name in extras.keys() & {"visible", "head"}:
            extras[name] = _map_boxes(extras[name], maps, labels.owners)
        if "keypoints" in extras:
            points = extras["keypoints"].copy()
            points[..., :2] = _map_points(points[..., :2], maps, labels.owners) * (points[..., 2:] > 0)
            extras["keypoints"] = points
        if "area" in extras:
            extras["area"] = extras["area"] * np.abs(np.linalg.det(maps[:, :, :2]))[labels.owners]
    if "mask" in extras:
        shapes = zip(extras.pop("mask"), labels.owners, strict=True)
        masks = objects_array([_encode(shape, maps[owner], *sizes[owner].tolist()) for shape, owner in shapes])
        for row in np.flatnonzero([mask is None for mask in masks]):
            file, masks[row] = str(labels.files[labels.owners[row]]), b""
            problems.append(Problem("bad_mask", file, "A mask is damaged. Its box is kept.", int(labels.lines[row])))
        if any(masks):
            extras["mask"] = masks
    return Detections(boxes, None, rows.labels, extras), sizes, problems


def _reconcile(labels: Labels, facts: Sequence[Facts], sizes: Array, maps: Array) -> list[Problem]:
    """Fills `maps` where the labels state another size than the image has. The boxes show which of the two is meant."""
    stated = np.array([image.size for image in labels.images], np.int64).reshape(-1, 2)
    differing = np.flatnonzero((stated != sizes).any(axis=1) & stated.all(axis=1))
    if not len(differing):
        return []
    reach = np.zeros((len(sizes), 2))  # of the box centres, as full boxes may leave the image
    np.fmax.at(reach, labels.owners, (labels.rows.boxes[:, :2] + labels.rows.boxes[:, 2:]) / 2)
    problems = []
    for index in differing.tolist():
        said, real = stated[index], sizes[index]
        scale = real / said
        fits_said, fits_real = (reach[index] <= said).all(), (reach[index] <= real).all()
        swapped = (said == real[::-1]).all()
        if fits_said and swapped and facts[index].orientation in _TURNS:
            maps[index] = real[:, None] * np.array(_TURNS[facts[index].orientation]) / [*said, 1]
            kind, outcome = "rotated_image", "The camera's tag turns it, so its boxes were turned with it."
        elif fits_said and not swapped and (abs(scale[0] / scale[1] - 1) < 0.02 or not fits_real):
            maps[index] *= scale[:, None]
            kind, outcome = "resized_image", "Its boxes were scaled to fit."
        else:
            kind, outcome = "wrong_size", "Its boxes are taken as they are: check them on the contact sheet."
        found = f"{labels.images[index].name} is {real[0]} x {real[1]}, but its labels say {said[0]} x {said[1]}."
        problems.append(Problem(kind, str(labels.files[index]), f"{found} {outcome}"))
    return problems


def _map_points(points: Array, maps: Array, owners: Array) -> Array:
    """[N, K, 2], each row through the map of its image."""
    mapped = np.empty(points.shape, np.float32)
    for axis in (0, 1):
        by_x, by_y, shift = (maps[owners, axis, term][:, None] for term in range(3))
        mapped[..., axis] = points[..., 0] * by_x + points[..., 1] * by_y + shift
    return mapped


def _map_boxes(boxes: Array, maps: Array, owners: Array) -> Array:
    ends = _map_points(boxes.reshape(-1, 2, 2), maps, owners)
    mirrored = (maps[:, :, :2].sum(axis=2) < 0)[owners, None, :]
    return np.where(mirrored, ends[:, ::-1], ends).reshape(-1, 4)


def _encode(shape: Any, affine: Array, width: int, height: int) -> bytes | None:
    """The RLE counts at the image's size: empty for no mask, and None for a damaged one."""
    if not shape or not 0 < width * height <= MAX_PIXELS_PER_IMAGE:
        return b""
    if isinstance(shape, list):
        # pycocotools walks every pixel of an outline, however far outside the image it goes.
        limit = 2 * max(width, height)
        polygons = [np.clip(points @ affine[:, :2].T + affine[:, 2], -limit, limit).ravel() for points in shape]
        if not all(np.isfinite(polygon).all() for polygon in polygons):
            return None
        return coco_mask.merge(coco_mask.frPyObjects([polygon.tolist() for polygon in polygons], height, width))[
            "counts"
        ]
    rows, columns = shape["size"]
    if not (rows > 0 and 0 < rows * columns <= MAX_PIXELS_PER_IMAGE):
        return None
    if isinstance(shape["counts"], list):
        if sum(shape["counts"]) != rows * columns or min(shape["counts"]) < 0:
            return None
        counts = coco_mask.frPyObjects(shape, rows, columns)["counts"]
    else:
        counts = shape["counts"].encode()
        if not _covers(counts, rows * columns):
            return None
    if (rows, columns) == (height, width):
        return counts
    pixels = coco_mask.decode({"size": [rows, columns], "counts": counts})
    if affine[0, 0] == 0:
        pixels = pixels.T[:: int(np.sign(affine[1, 0])), :: int(np.sign(affine[0, 1]))]
    pixels = cv2.resize(np.ascontiguousarray(pixels), (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
    return coco_mask.encode(np.asfortranarray(pixels))["counts"]


def _covers(counts: bytes, pixels: int) -> bool:
    """Whether compressed runs add up to the image. pycocotools trusts them, and its C code can overrun if not."""
    codes = np.frombuffer(counts, np.uint8).astype(np.int64) - 48  # 5 bits each; bit 5 says that more follow
    if not len(codes) or codes.min() < 0 or codes.max() > 63 or codes[-1] & 32:
        return False
    ends = np.flatnonzero(codes < 32)
    starts = np.concatenate([[0], ends[:-1] + 1])
    lengths = ends - starts + 1
    if lengths.max() > 7:
        return False
    runs = np.add.reduceat((codes & 31) << 5 * (np.arange(len(codes)) - np.repeat(starts, lengths)), starts)
    runs -= (codes[ends] >> 4) << 5 * lengths  # the last bit is the sign
    runs[1::2], runs[2::2] = np.cumsum(runs[1::2]), np.cumsum(runs[2::2])  # each is stored against the last but one
    return bool(runs.min() >= 0 and runs.sum() == pixels)
