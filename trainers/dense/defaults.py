"""Resolves a dense recipe: presets, defaults from the data, and refusals. No torch."""

import math
from typing import Any

from ablate.boxes.detections import Array
from ablate.data.dataset import Dataset
from ablate.errors import SettingError

from ..settings import labelled_images, resolve_loop
from .anchor_sets import anchor_shapes, stock_shapes
from .pyramid_defaults import (
    STRIDES,
    S,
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
from .recipe import LOSS_PRESETS, MODEL_PRESETS, OWN_ANCHORS, DenseLoss, DenseModel, DenseRecipe


def resolve(recipe: DenseRecipe, data: Dataset) -> DenseRecipe:
    _check_labels(recipe.model, data)
    data = labelled_images(data, recipe.input)
    recipe = resolve_loop(recipe, data, _lr_factor(recipe))
    assert recipe.input.size is not None
    boxes = boxes_on_canvas(data, recipe.input)
    sizes = boxes[:, 2:] - boxes[:, :2]
    preset = MODEL_PRESETS[recipe.model.arch] | ({"head_convs": 0} if recipe.model.neck == "ssd" else {})
    model = with_backbone(_with_preset(recipe.model, preset))
    model = with_levels(model, model.strides or _strides_for(model, recipe.input.size, sizes))
    model = _with_head(model, len(data))
    model = model.but(anchors=anchor_shapes(model, recipe.input.size, sizes), anchor_scale=None)
    check_norm(model, recipe.train.workers, head_has_bn=model.head_norm == "bn")
    return recipe.but(model=model, loss=_resolve_loss(recipe.loss, model))


def _with_preset(section: S, preset: dict[str, Any]) -> S:
    return filled(section, **preset).but(**{name: None for name, value in preset.items() if value is None})


def _lr_factor(recipe: DenseRecipe) -> float:
    """Layers that no norm follows are unstable at the usual rates, and more so under SGD."""
    model = recipe.model
    if is_plain_vgg(model):
        return 0.1
    preset = filled(model, **MODEL_PRESETS[model.arch])
    if preset.neck == "ssd" or not preset.head_convs or preset.head_norm == "none":
        return 0.1 if recipe.train.optimizer == "sgd" else 0.5
    return 1.0


def _strides_for(model: DenseModel, canvas: tuple[int, int], sizes: Array) -> tuple[int, ...]:
    """From a level on which small objects hold a cell, to one that suits the large objects."""
    small, large = object_sides(sizes)
    finest = 4 if small < 6 else 16 if small >= 48 and model.arch == "compact" else 8
    finest = min(finest, model.backbone_stride or finest)

    def reach(stride: int) -> float:
        if model.arch == "ssd":
            return 1.3 * math.sqrt(stock_shapes("ssd", stride, canvas).prod(axis=1).max())
        return 8 * stride

    coarsest = next((stride for stride in STRIDES if reach(stride) >= large), STRIDES[-1])
    single_level_will_do = model.arch == "compact" and model.neck == "fpn"
    coarsest = max(min(coarsest, max(canvas) // 2), finest if single_level_will_do else 32)
    return tuple(stride for stride in STRIDES if finest <= stride <= coarsest)


def _with_head(model: DenseModel, images: int) -> DenseModel:
    if model.neck == "ssd" and model.head_convs:
        raise SettingError(
            "model.head_convs", "the ssd neck's levels differ in width, so they cannot share a tower. Write 0."
        )
    if not model.head_convs and model.arch in OWN_ANCHORS:
        raise SettingError(
            "model.head_convs", f"{model.arch} needs a tower that its levels share. Write 1 or more, with an FPN."
        )
    if model.arch == "reppoints":  # its squares only choose an object's level
        model = model.but(anchors="stock", anchor_scale=None)
    if not model.head_convs:
        model = model.but(head_norm=None, shared_tower=None)
    model = only_if(model.heads != "none", model, export_heads=False)
    width = default_width(model, images)
    if model.neck != "ssd":
        return filled(model, channels=width)
    assert model.strides is not None and model.backbone_stride is not None
    vgg = model.backbone.startswith("vgg")
    return only_if(vgg or model.strides[-1] > model.backbone_stride, model, channels=256 if vgg else width)


def _resolve_loss(loss: DenseLoss, model: DenseModel) -> DenseLoss:
    loss = _with_preset(loss, LOSS_PRESETS[model.arch])
    if model.arch in OWN_ANCHORS and loss.assigner != "iou":
        raise SettingError("loss.assigner", f"the anchors of {model.arch} lie on no grid. Write iou, or leave it out.")
    positive = loss.positive_iou or 0.5
    negative = positive if model.arch in ("ssd", "guided") else round(0.8 * positive, 6)
    loss = only_if(loss.assigner == "iou", loss, positive_iou=positive, negative_iou=negative)
    if (loss.negative_iou or 0) > positive:
        raise SettingError("loss.negative_iou", f"it lies above loss.positive_iou. Write {positive} or less.")
    loss = only_if(loss.classes == "focal", loss, alpha=0.25)
    loss = only_if(loss.classes in ("focal", "quality_focal"), loss, gamma=2.0)
    loss = only_if(loss.classes == "cross_entropy", loss, negatives=3)
    loss = only_if(model.heads != "none", loss, heads_weight=0.5)
    return filled(loss, box_weight=1.0 if loss.box in ("l1", "smooth_l1", "corners") or model.arch == "yolo" else 2.0)


def _check_labels(model: DenseModel, data: Dataset) -> None:
    extras = data.truth.flat.extras
    if model.heads == "labels" and (data.heads is None or data.heads.flat.extras["ignore"].all()):
        other = "write keypoints to derive them, " if "keypoints" in extras else ""
        raise SettingError(
            "model.heads",
            f"the data has no head boxes. Use CrowdHuman, add a source with `role: heads`, {other}or write none.",
        )
    if model.heads == "keypoints" and ("keypoints" not in extras or extras["keypoints"].shape[1] not in (14, 17)):
        raise SettingError(
            "model.heads",
            "the data has neither COCO's 17 keypoints nor CrowdPose's 14. Use data that has them, write labels if it "
            "has head boxes, or write none.",
        )
    if model.masks and not any(extras.get("mask", ())):
        raise SettingError("model.masks", "the data has no masks. Use COCO data with `segmentation`, or write false.")
