"""Defaults of the shared recipe sections, taken from the train split."""

from typing import TypeVar

import numpy as np

from ..boxes.tiles import tile_share
from ..data.dataset import Dataset
from ..errors import SettingError
from ..recipe import Input, Predict, Recipe, Suppress

R = TypeVar("R", bound=Recipe)

WHOLE_FRAME = (1, 1)
SMALL_OBJECT_PIXELS = 16  # the default canvas gives nine objects in ten at least this side
LONG_SIDE_RANGE = (320, 1344)
CANDIDATES_PER_BOX = 10  # about how many cells fire on one object


def resolve_shared(recipe: R, data: Dataset) -> R:
    objects = data.objects
    densest = int(objects.counts.max(initial=0))
    settings = recipe.input
    settings = settings.but(size=settings.size or _canvas_for(data, settings), tile_overlap=_overlap("input", settings))
    suppress = _without_unused(recipe.suppress)
    # Powers of two, so that a few new labels seldom move the caps and with them the keys.
    max_boxes = suppress.max_boxes or max(256, 1 << (3 * densest).bit_length())
    predict = recipe.predict.but(
        size=recipe.predict.size or _same_scale(settings, recipe.predict),
        tile_overlap=_overlap("predict", recipe.predict),
        max_candidates=recipe.predict.max_candidates or max(2048, 1 << (2 * CANDIDATES_PER_BOX * densest).bit_length()),
    )
    return recipe.but(input=settings, predict=predict, suppress=suppress.but(max_boxes=max_boxes))


def between_views(recipe: R, iou: float) -> R:
    """For a detector that gives each object once per view: only the repeats between views are left to remove."""
    predict = recipe.predict
    if predict.tiles == WHOLE_FRAME and len(predict.scales) == 1 and predict.flip is not True:
        return recipe.but(suppress=recipe.suppress.but(method="none"))
    return recipe.but(suppress=recipe.suppress.but(method="nms", iou=iou))


def _overlap(section: str, settings: Input | Predict) -> float | None:
    if settings.tiles == WHOLE_FRAME:
        return None
    if settings.tile_overlap is None:
        raise SettingError(f"{section}.tile_overlap", "tiles need an overlap. Write a share of the frame, such as 0.2.")
    return settings.tile_overlap


def _without_unused(suppress: Suppress) -> Suppress:
    used = {"iou": suppress.method not in ("gaussian_nms", "none"), "sigma": suppress.method == "gaussian_nms"}
    for name, needed in used.items():
        if needed and getattr(suppress, name) is None:
            raise SettingError(f"suppress.{name}", f"{suppress.method} needs a value here, such as 0.5.")
    return suppress.but(ellipse=suppress.ellipse or None, **{name: None for name, needed in used.items() if not needed})


def _canvas_for(data: Dataset, settings: Input) -> tuple[int, int]:
    """The median shape of what the network sees, as large as the small objects need and the images allow."""
    views = data.sizes * tile_share(settings.tiles, settings.tile_overlap)  # [images, 2]
    long_sides = views.max(axis=1)
    objects = data.objects
    sides = np.sqrt(np.prod(objects.flat.boxes[:, 2:] - objects.flat.boxes[:, :2], axis=1))
    small_share = np.quantile(sides / long_sides[objects.image_of_row], 0.1)
    long_side = min(np.clip(SMALL_OBJECT_PIXELS / max(small_share, 1e-6), *LONG_SIDE_RANGE), np.median(long_sides))
    shape = np.median(views / long_sides[:, None], axis=0)
    return _on_stride(shape / shape.max() * long_side)


def _same_scale(trained: Input, predict: Predict) -> tuple[int, int]:
    """The canvas on which objects are as large as in training."""
    assert trained.size is not None
    ratio = tile_share(predict.tiles, predict.tile_overlap) / tile_share(trained.tiles, trained.tile_overlap)
    if trained.tiles == WHOLE_FRAME or np.all(ratio == 1):
        return trained.size  # tile-and-combine after whole-frame training magnifies, which is its purpose
    return _on_stride(ratio * trained.size)


def _on_stride(size: np.ndarray) -> tuple[int, int]:
    width, height = np.maximum(np.rint(size / 32), 1).astype(int) * 32
    return int(width), int(height)
