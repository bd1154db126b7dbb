"""Resolves a two-stage recipe: defaults from the data, and refusals. No torch."""

import math

import numpy as np

from ablate.boxes.detections import Array
from ablate.boxes.tiles import tile_share
from ablate.data.dataset import Dataset
from ablate.errors import SettingError

from ..dense.pyramid_defaults import (
    STRIDES,
    boxes_on_canvas,
    check_norm,
    default_width,
    filled,
    is_plain_vgg,
    object_sides,
    only_if,
    with_backbone,
    with_levels,
)
from ..settings import labelled_images, resolve_loop
from .recipe import TwoStageModel, TwoStageRecipe, TwoStageTrain

LARGEST_SCALE = 8  # strides: an object that is larger gets a coarser level


def resolve(recipe: TwoStageRecipe, data: Dataset) -> TwoStageRecipe:
    data = labelled_images(data, recipe.input)
    recipe = resolve_loop(recipe, data, _lr_factor(recipe))
    boxes = boxes_on_canvas(data, recipe.input)
    sizes, counts = boxes[:, 2:] - boxes[:, :2], data.objects.counts
    model = with_backbone(recipe.model)
    model = _with_anchors(with_levels(model, model.strides or _strides_for(model, sizes)), sizes)
    channels = model.channels or default_width(model, len(data))
    model = filled(
        model,
        channels=channels,
        roi_width=4 * channels,
        proposals=_limit(3 * counts.max(), 256),
    ).but(proposals_by_class=model.proposals_by_class or not data.labelled.all())
    check_norm(model, recipe.train.workers, head_has_bn=False)

    # A sample's foreground share holds all the objects of nine views in ten.
    usual = np.quantile(counts, 0.9) * tile_share(recipe.input.tiles, recipe.input.tile_overlap).prod()
    loss = filled(recipe.loss, rpn_samples=_limit(2 * usual, 256), roi_samples=min(_limit(4 * usual, 128), 4096))
    loss = filled(loss, proposals=min(max(2 * (loss.roi_samples or 0), 256), 65536))
    return recipe.but(model=model, loss=loss, train=_with_rounds(recipe.train))


def _lr_factor(recipe: TwoStageRecipe) -> float:
    """The dense detector's factors for layers that no norm follows. SGD keeps the published rate."""
    if is_plain_vgg(recipe.model):
        return 0.1
    return 1.0 if recipe.model.roi_norm or recipe.train.optimizer == "sgd" else 0.5


def _limit(needed: float, least: int) -> int:
    """A power of two, so that a few new labels seldom move it and with it the keys."""
    return min(max(least, 1 << int(needed).bit_length()), 65536)


def _strides_for(model: TwoStageModel, sizes: Array) -> tuple[int, ...]:
    small, large = object_sides(sizes)
    finest = 4 if small < 10 else 8
    coarsest = next((stride for stride in STRIDES if LARGEST_SCALE * stride >= large), STRIDES[-1])
    return tuple(stride for stride in STRIDES if finest <= stride <= max(coarsest, 16))


def _with_anchors(model: TwoStageModel, sizes: Array) -> TwoStageModel:
    """The scales reach from the small objects on the finest level to the large ones on the coarsest."""
    assert model.strides is not None
    small, large = object_sides(sizes)
    ends = max(small / model.strides[0], 1), max(large / model.strides[-1], 1)  # smaller anchors would leave gaps
    scales = np.geomspace(min(ends), max(ends), 1 + math.ceil(abs(math.log2(ends[0] / ends[1]))))
    ratios = np.quantile(sizes[:, 1] / sizes[:, 0], [0.1, 0.5, 0.9])
    return filled(model, anchor_scales=_rounded(scales), anchor_ratios=_rounded(ratios))


def _rounded(values: Array) -> tuple[float, ...]:
    return tuple(sorted({float(f"{value:.2g}") for value in values}))


def _with_rounds(train: TwoStageTrain) -> TwoStageTrain:
    if train.hard_negatives and train.epochs < 2:
        raise SettingError("train.hard_negatives", "two rounds take two epochs or more. Raise train.epochs.")
    train = only_if(train.hard_negatives, train, first_round=train.epochs // 2, hard_score=0.5)
    return train.but(first_round=train.first_round and min(train.first_round, train.epochs - 1))
