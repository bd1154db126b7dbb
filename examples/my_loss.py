"""A box loss of your own: alpha-IoU (He et al., 2021), which gives more weight to boxes that are nearly right."""

import torch
from torch import Tensor

POWER = 3


def alpha_iou(predicted: Tensor, truth: Tensor) -> Tensor:
    """Both are [P, 4] xyxy in pixels. Returns one loss for each of the P pairs."""
    corner = torch.maximum(predicted[:, :2], truth[:, :2])
    opposite = torch.minimum(predicted[:, 2:], truth[:, 2:])
    shared = (opposite - corner).clamp(min=0).prod(1)
    union = _area(predicted) + _area(truth) - shared
    return 1 - (shared / union) ** POWER


def _area(boxes: Tensor) -> Tensor:
    return (boxes[:, 2:] - boxes[:, :2]).prod(1)
