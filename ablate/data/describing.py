"""The figures that tell what a detector for this data must cope with."""

from typing import Any

import numpy as np

from ..boxes.detections import Array, DetectionSet
from ..boxes.overlap import areas, iou_matrix
from .anchor_coverage import best_anchor_iou
from .dataset import Dataset

SAMPLED_IMAGES, SAMPLED_BOXES = 500, 20_000  # evenly spaced, for the figures that compare boxes with many others
PAIRS_AT_ONCE = 1_000_000
CANVASES = (320, 640, 1024)  # the image's longer side
STRIDES = (8, 16, 32, 64, 128)
# RetinaNet's nine anchors, in strides: three sizes from 4 up, each wide, square and tall.
STOCK_ANCHORS = np.array(
    [4 * 2 ** (third / 3) * np.sqrt([1 / tall, tall]) for third in range(3) for tall in (0.5, 1, 2)]
)
OCCLUSION = 4  # among WIDER's attributes; 2 is heavy


def describe(dataset: Dataset) -> dict[str, Any]:
    """`boxes` counts the rows in the files; each is an object, an ignore region, or was dropped."""
    objects, flat = dataset.objects, dataset.truth.flat
    splits, cameras = (np.array([getattr(image, key) for image in dataset.images]) for key in ("split", "camera"))
    dropped = np.array([image.dropped_boxes for image in dataset.images])
    rows, groups = dataset.truth.counts + dropped, dataset.group_ids

    def counts(images: Array) -> dict[str, int]:
        return {
            "images": int(images.sum()),
            "boxes": int(rows[images].sum()),
            "objects": int(objects.counts[images].sum()),
            "groups": len(np.unique(groups[images])),
        }

    per_class = np.bincount(objects.flat.labels, minlength=len(dataset.classes))
    sizes = dataset.sizes[dataset.sizes.all(axis=1)]
    sides = objects.flat.boxes[:, 2:] - objects.flat.boxes[:, :2]
    size_class = np.searchsorted([32**2, 96**2], objects.flat.extras["area"])
    return {
        "format": dataset.format,
        **counts(np.ones(len(dataset), bool)),
        "ignore_regions": len(flat) - len(objects.flat),
        "dropped_boxes": int(dropped.sum()),
        "missing_images": sum(not image.digest for image in dataset.images),
        "empty_images": int((dataset.labelled.any(axis=1) & (objects.counts == 0)).sum()),
        "heads": 0 if dataset.heads is None else int((~dataset.heads.flat.extras["ignore"]).sum()),
        "extras": sorted(flat.extras.keys() - {"ignore", "area", "difficult"}),
        "classes": [
            {"id": category.id, "name": category.name, "objects": int(count)}
            for category, count in zip(dataset.classes, per_class, strict=True)
        ],
        "splits": {name: counts(splits == name) for name in ("train", "val", "test") if name in splits},
        "cameras": {str(name): counts(cameras == name) for name in np.unique(cameras) if name},
        "image_width": _spread(sizes[:, 0]),
        "image_height": _spread(sizes[:, 1]),
        "box_width": _spread(sides[:, 0]),
        "box_height": _spread(sides[:, 1]),
        "box_aspect": _spread(sides[:, 1] / sides[:, 0]),
        "objects_per_image": _spread(objects.counts[dataset.labelled.any(axis=1)]),
        "size_shares": {name: _share(size_class == index) for index, name in enumerate(("small", "medium", "large"))},
        "crowding": _crowding(objects),
        "occluded_share": _occluded_share(objects),
        "anchor_coverage": _anchor_coverage(objects, dataset.sizes),
    }


def evenly(count: int, most: int) -> Array:
    """At most that many indices, spread over the range."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(np.int64)


def _spread(values: Array) -> dict[str, float] | None:
    if not len(values):
        return None
    quantiles = np.quantile(values, [0, 0.05, 0.5, 0.95, 1]).tolist()
    return dict(zip(("min", "p5", "median", "p95", "max"), quantiles, strict=True))


def _share(marks: Array) -> float | None:
    return float(marks.mean()) if len(marks) else None


def _crowding(objects: DetectionSet) -> dict[str, float | None]:
    """The shares of objects that overlap a neighbour: suppression at that IoU would remove one of the two."""
    nearest = [np.empty(0)]
    for image in evenly(len(objects), SAMPLED_IMAGES):
        boxes = objects[image].boxes
        if len(boxes):
            rows = evenly(len(boxes), PAIRS_AT_ONCE // len(boxes))
            overlaps = iou_matrix(boxes[rows], boxes)
            overlaps[np.arange(len(rows)), rows] = 0
            nearest.append(overlaps.max(axis=1))
    best = np.concatenate(nearest)
    return {"iou_over_0.3": _share(best > 0.3), "iou_over_0.5": _share(best > 0.5)}


def _occluded_share(objects: DetectionSet) -> float | None:
    """Objects with over 30% hidden, which is WIDER's "heavy". None where the labels do not tell."""
    extras = objects.flat.extras
    if "visibility" in extras:
        return _share(extras["visibility"] < 0.7)
    if "visible" in extras:
        return _share(areas(extras["visible"]) < 0.7 * areas(objects.flat.boxes))
    return _share(extras["attributes"][:, OCCLUSION] == 2) if "attributes" in extras else None


def _anchor_coverage(objects: DetectionSet, sizes: Array) -> list[dict[str, Any]]:
    longer = sizes.max(axis=1)[objects.image_of_row]
    rows = np.flatnonzero(longer)
    rows = rows[evenly(len(rows), SAMPLED_BOXES)]
    coverage = []
    for canvas in CANVASES if len(rows) else ():
        boxes = objects.flat.boxes[rows] * (canvas / longer[rows, None])
        best = best_anchor_iou(boxes, [STOCK_ANCHORS * stride for stride in STRIDES], STRIDES)
        coverage.append({"size": canvas, "matched": _share(best >= 0.5), "under_8_px": _share(areas(boxes) < 64)})
    return coverage
