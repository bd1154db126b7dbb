"""A resolved model's anchors, and the maps that its RoIs read. No torch."""

import math

from ..dense.geometry import last_map_stride
from ..dense.recipe import Shapes
from .recipe import TwoStageModel

JOINED_STAGES = 3


def anchors_of(model: TwoStageModel) -> tuple[Shapes, ...]:
    """Each level's widths and heights."""
    assert model.strides and model.anchor_scales and model.anchor_ratios
    pairs = [(scale, math.sqrt(ratio)) for scale in model.anchor_scales for ratio in model.anchor_ratios]
    return tuple(
        tuple((stride * scale / root, stride * scale * root) for scale, root in pairs) for stride in model.strides
    )


def joined_strides(model: TwoStageModel) -> list[int]:
    """The backbone's stages that `concatenate` joins, by their stride before any is removed."""
    assert model.backbone_stride is not None
    return [stride for stride in (4, 8, 16, 32) if stride <= model.backbone_stride][-JOINED_STAGES:]


def real_joined_strides(model: TwoStageModel) -> list[int]:
    return [min(stride, last_map_stride(model)) for stride in joined_strides(model)]
