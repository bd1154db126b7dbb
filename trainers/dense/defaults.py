"""Resolves a dense recipe: presets, defaults from the data, and refusals. No torch."""

import importlib.util
import math
import re
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ablate.boxes.detections import Array
from ablate.boxes.resize import fitted_sizes
from ablate.boxes.tiles import tile_share
from ablate.data.dataset import Dataset
from ablate.errors import SettingError, suggest
from ablate.plugins import is_plugin
from ablate.recipe import Input, Section

from ..settings import labelled_images, resolve_loop
from .anchor_sets import anchor_shapes, stock_shapes
from .recipe import LOSS_PRESETS, MODEL_PRESETS, DenseLoss, DenseModel, DenseRecipe

S = TypeVar("S", bound=Section)

LARGE_DATA = 2000  # images; from here on a wider head pays for itself
STRIDES = (4, 8, 16, 32, 64, 128, 256)


def resolve(recipe: DenseRecipe, data: Dataset) -> DenseRecipe:
    _check_labels(recipe.model, data)
    data = labelled_images(data, recipe.input)
    recipe = resolve_loop(recipe, data, _lr_factor(recipe))
    assert recipe.input.size is not None
    boxes = boxes_on_canvas(data, recipe.input)
    sizes = boxes[:, 2:] - boxes[:, :2]
    preset = MODEL_PRESETS[recipe.model.arch] | ({"head_convs": 0} if recipe.model.neck == "ssd" else {})
    model = _with_backbone(_filled(recipe.model, **preset))
    model = _with_head(_with_levels(model, recipe.input.size, sizes), len(data))
    model = model.but(anchors=anchor_shapes(model, recipe.input.size, sizes), anchor_scale=None)
    _check_norm(model, recipe.train.workers)
    return recipe.but(model=model, loss=_resolve_loss(recipe.loss, model))


def boxes_on_canvas(data: Dataset, settings: Input) -> Array:
    """[N, 4] the training boxes at the scale at which the network sees them."""
    assert settings.size is not None
    views = data.sizes * tile_share(settings.tiles, settings.tile_overlap)
    objects = data.objects
    factors = (fitted_sizes(views, settings.size, settings.resize) / views)[objects.image_of_row]
    boxes = objects.flat.boxes * np.tile(factors, 2)
    return boxes[(boxes[:, 2:] > boxes[:, :2]).all(axis=1)]


def _lr_factor(recipe: DenseRecipe) -> float:
    """Layers that no norm follows are unstable at the usual rates, and more so under SGD."""
    model = recipe.model
    if _is_plain_vgg(model):
        return 0.1
    preset = _filled(model, **MODEL_PRESETS[model.arch])
    if preset.neck == "ssd" or not preset.head_convs or preset.head_norm == "none":
        return 0.1 if recipe.train.optimizer == "sgd" else 0.5
    return 1.0


def _filled(section: S, **defaults: Any) -> S:
    return section.but(**{name: value for name, value in defaults.items() if getattr(section, name) is None})


def _only_if(relevant: object, section: S, **defaults: Any) -> S:
    return _filled(section, **defaults) if relevant else section.but(**dict.fromkeys(defaults))


def _is_plain_vgg(model: DenseModel) -> bool:
    return re.fullmatch(r"vgg\d+(\..*)?", model.backbone) is not None


@cache
def _timm_names() -> frozenset[str]:
    """Read from timm's source, because importing it loads torch, and a plan would take seconds longer."""
    spec = importlib.util.find_spec("timm")
    assert spec is not None and spec.origin is not None
    sources = (path.read_text("utf-8") for path in Path(spec.origin).with_name("models").glob("*.py"))
    return frozenset(name for source in sources for name in re.findall(r"@register_model\s+def (\w+)", source))


def _with_backbone(model: DenseModel) -> DenseModel:
    from_timm = model.backbone != "tiny" and not is_plugin(model.backbone)
    name = model.backbone.partition(".")[0]
    if from_timm and name not in _timm_names():
        raise SettingError("model.backbone", f'timm has no model "{name}". {suggest(name, _timm_names() | {"tiny"})}')
    if model.backbone == "tiny" and model.pretrained:
        raise SettingError("model.pretrained", "tiny has no pretrained weights. Write false, or name a timm model.")
    model = _filled(model, pretrained=from_timm)
    if model.frozen_stride and not model.pretrained:
        raise SettingError("model.frozen_stride", "random weights would stay random. Write 0, or set model.pretrained.")
    model = _filled(model, frozen_stride=4 if model.pretrained else 0)
    return _only_if(model.last_stride == 1, model, dilated_stages=1)


def _with_levels(model: DenseModel, canvas: tuple[int, int], sizes: Array) -> DenseModel:
    strides = model.strides or _strides_for(model, canvas, sizes)
    if any(coarse != 2 * fine for fine, coarse in pairwise(strides)):
        raise SettingError(
            "model.strides", f"each must be twice the one before, as in [8, 16, 32], not {list(strides)}."
        )
    deepest = 16 if _is_plain_vgg(model) else 32  # VGG's map at 32 is only a pooling of the one at 16
    cut = model.backbone_stride or min(max(strides[-1], 16), deepest)
    if model.neck == "ssd":
        cut = min(cut, max(strides[-1], 8))  # without a top-down path, deeper stages would feed nothing
    if strides[0] > cut:
        raise SettingError("model.strides", f"the first level must come from the backbone. Start at {cut} or below.")
    return model.but(strides=strides, backbone_stride=cut)


def _strides_for(model: DenseModel, canvas: tuple[int, int], sizes: Array) -> tuple[int, ...]:
    """From a level on which small objects hold a cell, to one that suits the large objects."""
    small, large = np.quantile(np.sqrt(sizes.prod(axis=1)), [0.1, 0.95])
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
    if not model.head_convs:
        model = model.but(head_norm=None, shared_tower=None)
    model = _only_if(model.heads != "none", model, export_heads=False)
    width = 32 if model.backbone == "tiny" else 64 if images < LARGE_DATA else 128
    if model.neck != "ssd":
        return _filled(model, channels=width)
    assert model.strides is not None and model.backbone_stride is not None
    vgg = model.backbone.startswith("vgg")
    return _only_if(vgg or model.strides[-1] > model.backbone_stride, model, channels=256 if vgg else width)


def _resolve_loss(loss: DenseLoss, model: DenseModel) -> DenseLoss:
    loss = _filled(loss, **LOSS_PRESETS[model.arch])
    positive = loss.positive_iou or 0.5
    negative = positive if model.arch == "ssd" else round(0.8 * positive, 6)
    loss = _only_if(loss.assigner == "iou", loss, positive_iou=positive, negative_iou=negative)
    if (loss.negative_iou or 0) > positive:
        raise SettingError("loss.negative_iou", f"it lies above loss.positive_iou. Write {positive} or less.")
    loss = _only_if(loss.classes == "focal", loss, alpha=0.25)
    loss = _only_if(loss.classes in ("focal", "quality_focal"), loss, gamma=2.0)
    loss = _only_if(loss.classes == "cross_entropy", loss, negatives=3)
    loss = _only_if(model.heads != "none", loss, heads_weight=0.5)
    return _filled(loss, box_weight=1.0 if loss.box in ("l1", "smooth_l1") else 2.0)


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


def _check_norm(model: DenseModel, workers: int) -> None:
    if model.norm == "sync" and workers == 1:
        raise SettingError("model.norm", "with one worker, sync is plain bn. Set train.workers to 2 or more.")
    if model.norm == "frozen" and not model.pretrained:
        raise SettingError("model.norm", "there are no statistics to freeze. Set model.pretrained, or write bn.")
    if model.norm != "bn" and _is_plain_vgg(model) and (model.norm == "frozen" or model.head_norm != "bn"):
        raise SettingError(
            "model.norm", f"{model.backbone} has no BatchNorm for {model.norm} to change. Use vgg16_bn or a ResNet."
        )
