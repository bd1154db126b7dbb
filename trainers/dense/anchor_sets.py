"""Anchor shapes for each level, and how well they cover the data. Shapes are (width, height) in canvas pixels."""

import math

import numpy as np

from ablate.boxes.detections import Array
from ablate.data.anchor_coverage import best_anchor_iou
from ablate.errors import SettingError

from .recipe import DenseModel, Shapes

SMALLER = 0.6  # RetinaNet's smallest anchor goes from 4 strides to 2.4
STRIDES_PER_SIDE = 4  # a level is given the objects whose side spans 4 to 8 of its cells
SSD_SCALES = {4: 0.035, 8: 0.07, 16: 0.15, 32: 0.33, 64: 0.51, 128: 0.69, 256: 0.87, 512: 1.05}  # of the canvas
SSD_SIDE = 300  # those shares suit their strides from this canvas up; on a smaller one they would miss large objects
FIT_SAMPLE = 2000  # boxes per level that k-means sees
FIT_ROUNDS = 20
SIZE_BANDS = {"small": (0, 32), "medium": (32, 96), "large": (96, math.inf)}


def anchor_shapes(model: DenseModel, canvas: tuple[int, int], sizes: Array) -> tuple[Shapes, ...]:
    """The anchors of each level. `sizes` [N, 2] holds the training boxes as they lie on the canvas."""
    assert model.strides is not None
    if isinstance(model.anchors, str):
        levels = [
            stock_shapes(model.arch, stride, canvas, model.anchors == "no_horizontal") for stride in model.strides
        ]
        if model.anchors == "smaller":
            levels = [shapes * SMALLER for shapes in levels]
        if model.anchors == "fitted":
            owner = _level_of(sizes, model.strides)
            levels = [_fitted_or(stock, sizes[owner == level]) for level, stock in enumerate(levels)]
    elif isinstance(model.anchors[0][0], tuple):
        levels = [np.array(shapes) for shapes in model.anchors]
    else:
        listed = np.array(model.anchors)
        levels = np.array_split(listed[np.argsort(listed.prod(axis=1), kind="stable")], len(model.strides))
    if len(levels) != len(model.strides) or (model.head_convs and len({len(shapes) for shapes in levels}) > 1):
        raise SettingError(
            "model.anchors",
            f"the levels {list(model.strides)} each need the same number of anchors, but get "
            f"{[len(shapes) for shapes in levels]}. Change the list, or set model.strides.",
        )
    if model.arch == "guided" and len(levels[0]) > 1:
        raise SettingError("model.anchors", "guided has one anchor per cell. Give one shape for each level.")
    if not all(len(shapes) for shapes in levels):
        raise SettingError("model.anchors", f"give at least one anchor for each of the levels {list(model.strides)}.")
    rounded = (np.maximum(np.round(shapes * (model.anchor_scale or 1.0), 1), 0.1) for shapes in levels)
    return tuple(tuple((width, height) for width, height in shapes.tolist()) for shapes in rounded)


def stock_shapes(arch: str, stride: int, canvas: tuple[int, int], upright: bool = False) -> Array:
    """[K, 2] the architecture's published anchors. `upright` swaps the wide ones for taller ones."""
    if arch == "ssd":
        side, following = (
            SSD_SCALES[each] * max(math.sqrt(math.prod(canvas)), SSD_SIDE) for each in (stride, 2 * stride)
        )
        ratios = [2, 1.5 if upright else 1 / 2] + ([3, 4 if upright else 1 / 3] if 16 <= stride <= 64 else [])
        pairs = [(side, 1.0), (math.sqrt(side * following), 1.0)] + [(side, ratio) for ratio in ratios]
    elif arch == "retinanet":
        octaves = [STRIDES_PER_SIDE * stride * 2 ** (third / 3) for third in range(3)]
        pairs = [(side, ratio) for ratio in ((1, 2, 3) if upright else (0.5, 1, 2)) for side in octaves]
    elif arch == "yolo":
        pairs = [(STRIDES_PER_SIDE * stride, ratio) for ratio in ((1, 2, 3) if upright else (0.5, 1, 2))]
    else:
        pairs = [((8 if arch == "atss" else STRIDES_PER_SIDE) * stride, 2 if upright else 1)]
    return np.array([(side / math.sqrt(ratio), side * math.sqrt(ratio)) for side, ratio in pairs])  # height / width


def fit_shapes(sizes: Array, count: int) -> Array:
    """[count, 2] by k-means on `sizes` [N, 2], with 1 - IoU of concentric boxes as the distance. Smallest first."""
    rng = np.random.default_rng(0)
    sizes = sizes[rng.permutation(len(sizes))[:FIT_SAMPLE]]
    centres = np.median(sizes, axis=0, keepdims=True)
    while len(centres) < count:  # k-means++
        distance = (1 - _concentric_iou(sizes, centres).max(axis=1)) ** 2 + 1e-12
        centres = np.vstack([centres, sizes[rng.choice(len(sizes), p=distance / distance.sum())]])
    for _ in range(FIT_ROUNDS):
        members = np.eye(count)[_concentric_iou(sizes, centres).argmax(axis=1)]  # [N, count]
        filled = members.any(axis=0)
        centres[filled] = _means(members[:, filled], sizes)
    return centres[np.argsort(centres.prod(axis=1))]


def coverage(boxes: Array, anchors: tuple[Shapes, ...], strides: list[int], iou: float) -> dict[str, float]:
    """The share of `boxes` [N, 4] that some anchor on the real grid overlaps by `iou`, in all and by size."""
    sizes, centres = boxes[:, 2:] - boxes[:, :2], (boxes[:, 2:] + boxes[:, :2]) / 2
    best = best_anchor_iou(boxes, anchors, strides)
    holds_cell = np.zeros(len(boxes), bool)
    for stride in strides:
        holds_cell |= (np.abs(centres % stride - stride / 2) < sizes / 2).all(axis=1)
    sides = np.sqrt(sizes.prod(axis=1))
    bands = {name: (low <= sides) & (sides < high) for name, (low, high) in SIZE_BANDS.items()}
    return {
        "matchable_share": float((best >= iou).mean()),
        **{f"matchable_share_{name}": float((best[rows] >= iou).mean()) for name, rows in bands.items() if rows.any()},
        "share_holding_a_cell": float(holds_cell.mean()),
    }


def _level_of(sizes: Array, strides: tuple[int, ...]) -> Array:
    octave = np.floor(np.log2(np.sqrt(sizes.prod(axis=1)) / (STRIDES_PER_SIDE * strides[0])))
    return np.clip(octave, 0, len(strides) - 1)


def _fitted_or(stock: Array, sizes: Array) -> Array:
    return fit_shapes(sizes, len(stock)) if len(sizes) >= len(stock) else stock


def _means(members: Array, sizes: Array) -> Array:
    """Geometric means, as IoU depends on ratios."""
    return np.exp(members.T @ np.log(sizes) / members.sum(axis=0)[:, None])


def _concentric_iou(sizes: Array, shapes: Array) -> Array:
    shared = np.minimum(sizes[:, :1], shapes[:, 0]) * np.minimum(sizes[:, 1:], shapes[:, 1])  # [N, K]
    return shared / (sizes.prod(axis=1)[:, None] + shapes.prod(axis=1) - shared)
