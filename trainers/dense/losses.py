"""Class losses, from logits and targets [B, A, classes], and box losses, from pairs of xyxy boxes [P, 4]."""

import torch
from torch import Tensor
from torch.nn import functional

from .box_math import EPS, area, centres, enclosing, intersection, iou, sizes
from .head import with_background


def focal(logits: Tensor, targets: Tensor, alpha: float, gamma: float) -> Tensor:
    """For targets of 0 and 1."""
    return quality_focal(logits, targets, gamma) * (alpha * targets + (1 - alpha) * (1 - targets))


def quality_focal(logits: Tensor, targets: Tensor, gamma: float) -> Tensor:
    """Cross-entropy against targets from 0 to 1, discounted where the score is already near its target."""
    error = (logits.sigmoid() - targets).abs().clamp(min=EPS)  # at 0, a gamma below 1 has no gradient
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none") * error**gamma


def mined_cross_entropy(logits: Tensor, targets: Tensor, counted: Tensor, negatives: int) -> Tensor:
    """[B, A] softmax cross-entropy of the positives and of each image's hardest negatives; 0 for the rest."""
    log_probabilities = with_background(logits.masked_fill(~counted, -1e4)).log_softmax(-1)
    positive = targets.sum(-1) > 0
    losses = -torch.where(positive, (log_probabilities[..., 1:] * targets).sum(-1), log_probabilities[..., 0])
    quota = negatives * positive.sum(1, keepdim=True)
    hardest = losses.detach().masked_fill(positive, -1).topk(min(int(quota.max()), losses.shape[1])).indices
    within_quota = torch.arange(hardest.shape[1], device=losses.device) < quota
    return losses * (positive | torch.zeros_like(positive).scatter(1, hardest, within_quota))


def giou(predicted: Tensor, truth: Tensor) -> Tensor:
    union = area(predicted) + area(truth) - intersection(predicted, truth)
    hull = area(enclosing(predicted, truth))
    return 1 - iou(predicted, truth) + (hull - union) / (hull + EPS)


def diou(predicted: Tensor, truth: Tensor) -> Tensor:
    distance = (centres(predicted) - centres(truth)).square().sum(-1)
    return 1 - iou(predicted, truth) + distance / (sizes(enclosing(predicted, truth)).square().sum(-1) + EPS)


def ciou(predicted: Tensor, truth: Tensor) -> Tensor:
    angles = [torch.atan2(*sizes(boxes).unbind(-1)) for boxes in (predicted, truth)]
    aspect = (2 / torch.pi * (angles[0] - angles[1])).square()
    return diou(predicted, truth) + aspect * (aspect / (1 - iou(predicted, truth) + aspect + EPS)).detach()


def corner_loss(predicted: Tensor, truth: Tensor, anchors: Tensor) -> Tensor:
    """RepPoints' smooth L1 on the corners, in units of the grid's `anchors` [P, 4]."""
    unit = anchors[:, 2:].repeat(1, 2)
    return functional.smooth_l1_loss(predicted / unit, truth / unit, reduction="none", beta=0.11).sum(-1)


BOX_LOSSES = {"giou": giou, "diou": diou, "ciou": ciou}
OFFSET_LOSSES = {"l1": functional.l1_loss, "smooth_l1": functional.smooth_l1_loss}  # on encoded boxes
