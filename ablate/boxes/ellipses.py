"""Boxes as upright ellipses, as FDDB labels faces. The extra `ellipse` [N, 5] holds radius a, radius b, angle, x, y."""

import numpy as np

from .detections import Array, Detections

INSCRIBED = (1.0, 1.0, 0.0)


def with_ellipses(found: Detections, shape: tuple[float, float, float]) -> Detections:
    """`shape` holds the ellipse's width and height, and its shift downwards, each as a share of the box's side."""
    sizes, centres = _sizes_and_centres(found.boxes)
    upright = np.full(len(found), np.pi / 2)
    radii = sizes * shape[:2] / 2
    columns = radii[:, 1], radii[:, 0], upright, centres[:, 0], centres[:, 1] + shape[2] * sizes[:, 1]
    shaped = found.but()
    shaped.extras["ellipse"] = np.stack(columns, 1).astype(np.float32)
    return shaped


def following(ellipses: Array, before: Array, after: Array) -> Array:
    """Upright `ellipses`, moved and stretched as their boxes were."""
    (old_sizes, old_centres), (sizes, centres) = map(_sizes_and_centres, (before, after))
    stretch, moved = sizes / old_sizes, ellipses.copy()
    moved[:, :2] *= stretch[:, ::-1]
    moved[:, 3:] = centres + (ellipses[:, 3:] - old_centres) * stretch
    return moved


def _sizes_and_centres(boxes: Array) -> tuple[Array, Array]:
    return boxes[:, 2:] - boxes[:, :2], (boxes[:, :2] + boxes[:, 2:]) / 2
