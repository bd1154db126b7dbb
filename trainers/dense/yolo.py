"""A YOLO-style head: bounded boxes, and a score that is objectness times class. Written from the formulas."""

import math
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from .box_math import EPS
from .head import PRIOR_LOGIT, Head, Predictions
from .recipe import DenseModel

LEVEL_WEIGHTS = (4.0, 1.0, 0.4)  # of objectness, finest first; any further level takes the last


class YoloHead(Head):
    """Objectness is what `Predictions` calls quality."""

    kernel = 1

    def __init__(self, model: DenseModel, widths: list[int], strides: list[int], classes: int, softmax: bool) -> None:
        super().__init__(model, widths, strides, classes, softmax)
        assert self.quality_outputs is not None
        for objectness, kinds in zip(self.quality_outputs, self.class_outputs, strict=True):
            nn.init.constant_(cast(Tensor, objectness.bias), PRIOR_LOGIT)
            nn.init.constant_(cast(Tensor, kinds.bias), -math.log(classes - 0.99))  # each is as likely as the others

    def forward(self, levels: list[Tensor]) -> Predictions:
        """A centre moves by up to one cell, and a side grows to at most 4 times the anchor's."""
        predicted = super().forward(levels)
        cells = torch.cat([level.stride / level.anchors()[:, 2:] for level in predicted.grid.levels])
        doubled = 2 * predicted.deltas.sigmoid()
        deltas = torch.cat([(doubled[..., :2] - 1) * cells, 2 * (doubled[..., 2:] + EPS).log()], -1)
        return replace(predicted, deltas=deltas)

    def scores(self, predicted: Predictions) -> Tensor:
        assert predicted.quality is not None
        return predicted.logits.sigmoid() * predicted.quality.sigmoid()[..., None]


def objectness_loss(predicted: Predictions, goals: Tensor, positive: Tensor, counted: Tensor) -> Tensor:
    """The weighted sum of the levels' mean cross-entropy against `goals` [B, A].

    Background where only some classes are `counted` [B, A, classes] may hold an object of another. There, only the
    scores of those classes are pushed down.
    """
    assert predicted.quality is not None
    whole = functional.binary_cross_entropy_with_logits(predicted.quality, goals, reduction="none")
    score = predicted.quality.sigmoid() * (predicted.logits.sigmoid() * counted).amax(-1)
    errors = torch.where(positive | counted.all(-1), whole, -(1 - score).clamp(min=EPS).log())
    levels = errors.tensor_split([level.start for level in predicted.grid.levels[1:]], 1)
    return torch.stack([LEVEL_WEIGHTS[min(index, 2)] * each.mean() for index, each in enumerate(levels)]).sum()
