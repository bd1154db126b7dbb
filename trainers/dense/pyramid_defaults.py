"""Defaults and refusals for the backbone and the levels, which the two-stage detector shares. No torch."""

import importlib.util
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

from .recipe import PyramidModel

S = TypeVar("S", bound=Section)
M = TypeVar("M", bound=PyramidModel)

LARGE_DATA = 2000  # images; from here on a wider head pays for itself
STRIDES = (4, 8, 16, 32, 64, 128, 256)


def boxes_on_canvas(data: Dataset, settings: Input) -> Array:
    """[N, 4] the training boxes at the scale at which the network sees them."""
    assert settings.size is not None
    views = data.sizes * tile_share(settings.tiles, settings.tile_overlap)
    objects = data.objects
    factors = (fitted_sizes(views, settings.size, settings.resize) / views)[objects.image_of_row]
    boxes = objects.flat.boxes * np.tile(factors, 2)
    return boxes[(boxes[:, 2:] > boxes[:, :2]).all(axis=1)]


def filled(section: S, **defaults: Any) -> S:
    return section.but(**{name: value for name, value in defaults.items() if getattr(section, name) is None})


def only_if(relevant: object, section: S, **defaults: Any) -> S:
    return filled(section, **defaults) if relevant else section.but(**dict.fromkeys(defaults))


def is_plain_vgg(model: PyramidModel) -> bool:
    return re.fullmatch(r"vgg\d+(\..*)?", model.backbone) is not None


@cache
def _timm_names() -> frozenset[str]:
    """Read from timm's source, because importing it loads torch, and a plan would take seconds longer."""
    spec = importlib.util.find_spec("timm")
    assert spec is not None and spec.origin is not None
    sources = (path.read_text("utf-8") for path in Path(spec.origin).with_name("models").glob("*.py"))
    return frozenset(name for source in sources for name in re.findall(r"@register_model\s+def (\w+)", source))


def with_backbone(model: M) -> M:
    from_timm = model.backbone != "tiny" and not is_plugin(model.backbone)
    name = model.backbone.partition(".")[0]
    if from_timm and name not in _timm_names():
        raise SettingError("model.backbone", f'timm has no model "{name}". {suggest(name, _timm_names() | {"tiny"})}')
    if model.backbone == "tiny" and model.pretrained:
        raise SettingError("model.pretrained", "tiny has no pretrained weights. Write false, or name a timm model.")
    model = filled(model, pretrained=from_timm)
    if model.frozen_stride and not model.pretrained:
        raise SettingError("model.frozen_stride", "random weights would stay random. Write 0, or set model.pretrained.")
    model = filled(model, frozen_stride=4 if model.pretrained else 0)
    return only_if(model.last_stride == 1, model, dilated_stages=1)


def with_levels(model: M, strides: tuple[int, ...]) -> M:
    if any(coarse != 2 * fine for fine, coarse in pairwise(strides)):
        raise SettingError(
            "model.strides", f"each must be twice the one before, as in [8, 16, 32], not {list(strides)}."
        )
    deepest = 16 if is_plain_vgg(model) else 32  # VGG's map at 32 is only a pooling of the one at 16
    cut = model.backbone_stride or min(max(strides[-1], 16), deepest)
    if model.neck == "ssd":
        cut = min(cut, max(strides[-1], 8))  # without a top-down path, deeper stages would feed nothing
    if strides[0] > cut:
        raise SettingError("model.strides", f"the first level must come from the backbone. Start at {cut} or below.")
    return model.but(strides=strides, backbone_stride=cut)


def object_sides(sizes: Array) -> tuple[float, float]:
    """The sides of small and of large objects, from their widths and heights [N, 2]."""
    small, large = np.quantile(np.sqrt(sizes.prod(axis=1)), [0.1, 0.95])
    return float(small), float(large)


def default_width(model: PyramidModel, images: int) -> int:
    return 32 if model.backbone == "tiny" else 64 if images < LARGE_DATA else 128


def check_norm(model: PyramidModel, workers: int, head_has_bn: bool) -> None:
    if model.norm == "sync" and workers == 1:
        raise SettingError("model.norm", "with one worker, sync is plain bn. Set train.workers to 2 or more.")
    if model.norm == "frozen" and not model.pretrained:
        raise SettingError("model.norm", "there are no statistics to freeze. Set model.pretrained, or write bn.")
    if model.norm != "bn" and is_plain_vgg(model) and (model.norm == "frozen" or not head_has_bn):
        raise SettingError(
            "model.norm", f"{model.backbone} has no BatchNorm for {model.norm} to change. Use vgg16_bn or a ResNet."
        )
