"""The dense head: class logits, box offsets and an optional quality for every anchor of every level."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from ..pipeline.batch import Truth
from ..state import mark_class_rows
from .box_math import decode
from .grid import Grid
from .layers import conv, group_norm
from .recipe import DenseModel, Shapes

PRIOR = 0.01  # a fresh model's score, so that the many negatives do not swamp the first steps
PRIOR_LOGIT = math.log(PRIOR / (1 - PRIOR))


@dataclass(frozen=True)
class Predictions:
    """All in float32, for A anchors."""

    grid: Grid
    logits: Tensor  # [B, A, classes]
    deltas: Tensor  # [B, A, 4]
    quality: Tensor | None  # [B, A] logits
    priors: Tensor | None = None  # [B, A, 4] centre and size, where the head predicts its own anchors
    guides: Tensor | None = None  # [B, A] logits that a cell holds an object's centre, under Guided Anchoring

    @property
    def anchors(self) -> Tensor:
        """[B, A, 4] centre and size: what the deltas are measured from."""
        return self.grid.anchors.expand_as(self.deltas) if self.priors is None else self.priors.detach()


class Tower(nn.Module):
    """Convolutions that all levels share. BatchNorm is per level, as the levels' statistics differ."""

    def __init__(self, channels: int, depth: int, norm: str | None, levels: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(conv(channels, channels, bias=norm == "none") for _ in range(depth))
        self.norms = nn.ModuleList()
        for layer in self.convs:
            if norm == "none":
                nn.init.kaiming_normal_(cast(Tensor, layer.weight), nonlinearity="relu")
            shared = group_norm(channels) if norm == "group" else nn.Identity()
            per_level = (nn.BatchNorm2d(channels) if norm == "bn" else shared for _ in range(levels))
            self.norms.append(nn.ModuleList(per_level))

    def forward(self, x: Tensor, level: int) -> Tensor:
        for layer, norms in zip(self.convs, self.norms, strict=True):
            x = cast(nn.ModuleList, norms)[level](layer(x)).relu()
        return x


class Head(nn.Module):
    shapes: Tensor
    kernel = 3  # of the predictors
    box_values = 4  # per anchor

    def __init__(self, model: DenseModel, widths: list[int], strides: list[int], classes: int, softmax: bool) -> None:
        super().__init__()
        anchors = cast(tuple[Shapes, ...], model.anchors)
        self.strides, self.classes, self.softmax = strides, classes, softmax
        self.box_weights = model.box_weights or (1.0, 1.0)
        self.counts = [len(shapes) for shapes in anchors]
        self.register_buffer("shapes", torch.tensor([shape for shapes in anchors for shape in shapes]), False)

        depth = model.head_convs or 0
        self.class_tower = Tower(widths[0], depth, model.head_norm, len(widths))
        self.box_tower = None if model.shared_tower else Tower(widths[0], depth, model.head_norm, len(widths))
        sources = list(zip(widths, self.counts, strict=True))[: 1 if depth else None]  # towers share their predictors

        def predictors(outputs: int, bias: float = 0.0) -> nn.ModuleList:
            layers = [conv(width, count * outputs, self.kernel) for width, count in sources]
            for layer in layers:
                nn.init.normal_(layer.weight, std=0.01 * min(1, 16 / math.sqrt(layer.in_channels)))
                nn.init.constant_(cast(Tensor, layer.bias), bias)
            return nn.ModuleList(layers)

        self.class_outputs = predictors(classes, PRIOR_LOGIT)
        for layer, (_, count) in zip(self.class_outputs, sources, strict=True):
            mark_class_rows(layer, count)
        self.box_outputs = predictors(self.box_values)
        self.quality_outputs = None if model.quality == "none" else predictors(1)
        self.scales = nn.Parameter(torch.ones(len(widths))) if model.level_scales else None

    def forward(self, levels: list[Tensor]) -> Predictions:
        return self.predict(self.towers(levels), self.grid(levels))

    def grid(self, levels: list[Tensor]) -> Grid:
        return Grid.over(levels, self.strides, list(self.shapes.split(self.counts)))

    def towers(self, levels: list[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
        """For each level, the features for classes and those for boxes."""
        for index, level in enumerate(levels):
            for_classes = self.class_tower(level, index)
            yield for_classes, for_classes if self.box_tower is None else self.box_tower(level, index)

    def predict(self, features: Iterable[tuple[Tensor, Tensor]], grid: Grid) -> Predictions:
        logits, deltas, quality = [], [], []
        for index, (for_classes, for_boxes) in enumerate(features):
            slot = index % len(self.class_outputs)
            logits.append(per_anchor(self.class_outputs[slot](for_classes), self.classes))
            offsets = per_anchor(self.box_outputs[slot](for_boxes), self.box_values)
            deltas.append(offsets if self.scales is None else offsets * self.scales[index])
            if self.quality_outputs is not None:
                quality.append(per_anchor(self.quality_outputs[slot](for_boxes), 1)[..., 0])
        return Predictions(grid, torch.cat(logits, 1), torch.cat(deltas, 1), torch.cat(quality, 1) if quality else None)

    def own_losses(self, predicted: Predictions, truth: Truth) -> dict[str, Tensor]:
        """What a head that predicts its own anchors needs, beside the losses on classes and boxes."""
        return {}

    def candidates(self, levels: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Boxes [B, A, 4] xyxy and scores [B, A, classes]."""
        predicted = self(levels)
        anchors = predicted.grid.anchors if predicted.priors is None else predicted.priors
        return decode(predicted.deltas, anchors, self.box_weights), self.scores(predicted)

    def scores(self, predicted: Predictions) -> Tensor:
        if self.softmax and self.classes > 1:
            scores = with_background(predicted.logits).softmax(-1)[..., 1:]
        else:
            scores = predicted.logits.sigmoid()
        if predicted.quality is not None:
            scores = (scores * predicted.quality.sigmoid()[..., None]).sqrt()
        return scores


def with_background(logits: Tensor) -> Tensor:
    """Prepends a background logit of 0. A softmax depends only on differences, so it needs no output of its own."""
    return torch.cat([torch.zeros_like(logits[..., :1]), logits], -1)


def per_anchor(output: Tensor, values: int) -> Tensor:
    return output.permute(0, 2, 3, 1).reshape(output.shape[0], -1, values).float()
