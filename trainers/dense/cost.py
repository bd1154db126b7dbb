"""A rough count of a training's arithmetic and weights, for the plan. No torch."""

import math
from typing import cast

import numpy as np

from ablate.protocol import Cost

from ..settings import LoopRecipe
from .geometry import last_map_stride, real_strides
from .recipe import DenseRecipe, PyramidModel, Shapes

STAGES = (4, 8, 16, 32)  # by stride; the first includes the stem
_RESNET50 = ((0.79, 1.03, 1.46, 0.81), (0.23, 1.2, 7.1, 15.0))
_RESNET101 = ((0.79, 1.03, 5.2, 0.81), (0.23, 1.2, 26.1, 15.0))
_VGG16 = ((9.3, 4.6, 1.4, 0.0), (1.7, 5.9, 7.1, 0.0))
# For each stage: billions of multiply-adds on a 224 x 224 image, then millions of weights.
BACKBONES = {
    "tiny": ((0.016, 0.024, 0.024, 0.013), (0.004, 0.03, 0.12, 0.26)),
    "mobilenetv3_small_100": ((0.01, 0.01, 0.015, 0.02), (0.001, 0.01, 0.18, 0.74)),
    "mobilenetv3_large_100": ((0.04, 0.035, 0.09, 0.05), (0.01, 0.05, 0.73, 2.2)),
    "resnet10t": ((0.57, 0.18, 0.18, 0.18), (0.09, 0.23, 0.92, 3.7)),
    "resnet18": ((0.58, 0.41, 0.41, 0.41), (0.16, 0.53, 2.1, 8.4)),
    "resnet34": ((0.81, 0.87, 1.34, 0.64), (0.23, 1.1, 6.8, 13.1)),
    "hrnet_w18_small": ((0.6, 0.25, 0.2, 0.15), (0.15, 0.3, 0.8, 2.5)),
    "hrnet_w32": ((2.6, 2.1, 2.0, 0.9), (0.8, 2.6, 10.0, 17.5)),
    **dict.fromkeys(("resnet50", "resnext50_32x4d", "res2net50_26w_4s"), _RESNET50),
    **dict.fromkeys(("resnet101", "resnext101_32x4d", "res2net101_26w_4s"), _RESNET101),
    **dict.fromkeys(("vgg16", "vgg16_bn"), _VGG16),
}


def training_cost(recipe: DenseRecipe, images: int) -> Cost | None:
    model = recipe.model
    channels, per_pixel = model.channels or 256, 0.0
    convs = 1 + (model.head_convs or 0) * (1 if model.shared_tower else 2) + (model.heads != "none")
    convs += {"guided": 2, "reppoints": 3}.get(model.arch, 0)
    for stride, shapes in zip(real_strides(model), cast(tuple[Shapes, ...], model.anchors), strict=True):
        per_pixel += 3 * 9 * channels * (convs * channels + 5 * len(shapes)) / stride**2
    return with_backbone_cost(recipe, model, images, per_pixel, 9 * channels**2 * (convs + len(real_strides(model))))


def with_backbone_cost(
    recipe: LoopRecipe, model: PyramidModel, images: int, per_pixel: float, weights: float, per_view: float = 0.0
) -> Cost | None:
    """Adds the backbone to the multiply-adds and weights of the rest. None for a backbone that is not in the table.

    A backward pass costs two forward passes.
    """
    settings = recipe.input
    assert settings.size is not None and model.backbone_stride is not None
    known = BACKBONES.get(model.backbone.partition(".")[0])
    if known is None:
        return None
    for stride, billions, millions in zip(STAGES, *known, strict=True):
        if stride <= model.backbone_stride:
            denser = max(stride // last_map_stride(model), 1) ** 2
            per_pixel += billions * 1e9 / 224**2 * denser * (1 if stride <= (model.frozen_stride or 0) else 3)
            weights += millions * 1e6
    pixels = math.prod(settings.size) * float(np.mean(np.square(settings.scales)))
    views = images * math.prod(settings.tiles) * recipe.train.epochs
    return Cost(operations=2 * (per_pixel * pixels + per_view) * views, weight_bytes=round(4 * weights))
