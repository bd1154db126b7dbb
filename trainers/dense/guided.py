"""Guided Anchoring (Wang et al., 2019): each cell predicts whether it holds an object, and its one anchor's shape."""

import math
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..devices import mean_over_ranks
from ..pipeline.batch import Truth
from .assigners import assign_iou, cells_within, hidden_by_regions
from .box_math import EPS, MAX_LOG_RATIO, area, centres, iou, sizes
from .deformable import TAPS, DeformableBlock, regular_taps, sampling_grid
from .grid import Grid
from .head import PRIOR_LOGIT, Head, Predictions, per_anchor
from .layers import conv
from .losses import focal
from .recipe import DenseModel

CENTRE, IGNORED_AROUND = 0.2, 0.5  # shares of an object's width and height
NEGATIVE_WEIGHT = 0.1
CELLS_PER_OBJECT = 200  # the location loss is divided by the cells over this
MIN_LOCATION = 0.01  # a cell that is less likely to hold an object gives no box
# RetinaNet's nine shapes, as multiples of the level's own. They stand for all that a cell could predict.
TRIED_SHAPES = [
    (2 ** (third / 3) / math.sqrt(ratio), 2 ** (third / 3) * math.sqrt(ratio))
    for ratio in (0.5, 1, 2)
    for third in range(3)
]


class GuidedHead(Head):
    taps: Tensor

    def __init__(self, model: DenseModel, widths: list[int], strides: list[int], classes: int, softmax: bool) -> None:
        super().__init__(model, widths, strides, classes, softmax)
        self.guide = conv(widths[0], 3, 1)  # a location's logit, then the logs of the anchor's width and height
        nn.init.normal_(self.guide.weight, std=0.01)
        cast(Tensor, self.guide.bias).data = torch.tensor([PRIOR_LOGIT, 0, 0])
        towers = 1 if model.shared_tower else 2
        self.offsets = nn.ModuleList(conv(2, 2 * TAPS, 1, bias=False) for _ in range(towers))
        self.adaptations = nn.ModuleList(DeformableBlock(widths[0]) for _ in range(towers))
        for layer in self.offsets:
            nn.init.normal_(cast(Tensor, layer.weight), std=0.1)
        self.register_buffer("taps", regular_taps().flatten(), False)

    def forward(self, levels: list[Tensor]) -> Predictions:
        guides, features = [], []
        for towers in self.towers(levels):
            guide = self.guide(towers[1])
            shape = guide[:, 1:].detach()
            adapted = [
                adapt(each, sampling_grid(offsets(shape) + self.taps[:, None, None]))
                for each, offsets, adapt in zip(towers, self.offsets, self.adaptations, strict=False)
            ]
            guides.append(per_anchor(guide, 3))
            features.append((adapted[0], adapted[-1]))
        grid, guide = self.grid(levels), torch.cat(guides, 1)
        shapes = grid.anchors[:, 2:] * guide[..., 1:].clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO).exp()
        priors = torch.cat([grid.anchors[:, :2].expand_as(shapes), shapes], -1)
        return replace(self.predict(features, grid), priors=priors, guides=guide[..., 0])

    def scores(self, predicted: Predictions) -> Tensor:
        assert predicted.guides is not None
        return super().scores(predicted) * (predicted.guides.sigmoid() >= MIN_LOCATION)[..., None]

    def own_losses(self, predicted: Predictions, truth: Truth) -> dict[str, Tensor]:
        assert predicted.guides is not None and predicted.priors is not None
        targets, weights = location_targets(predicted.grid, truth)
        location = (focal(predicted.guides, targets, 0.25, 2.0) * weights).sum() * CELLS_PER_OBJECT / targets.numel()

        matches = _shape_matches(predicted.grid, truth)
        image, cell = (matches >= 0).nonzero(as_tuple=True)
        ratio = predicted.priors[image, cell, 2:] / sizes(truth.boxes[image, matches[image, cell]])
        unshared = 1 - torch.minimum(ratio, 1 / ratio)  # the bounded IoU loss
        shape = functional.smooth_l1_loss(unshared, torch.zeros_like(unshared), reduction="sum", beta=0.2)
        return {"location": location, "shape": shape / mean_over_ranks((matches >= 0).sum().float()).clamp(min=1)}


def location_targets(grid: Grid, truth: Truth) -> tuple[Tensor, Tensor]:
    """[B, cells] 1 at the centre of an object on its own level, and each cell's weight in the loss."""
    level_areas = torch.cat([level.shapes.prod(1) for level in grid.levels])
    own_level = (area(truth.boxes)[..., None].clamp(min=EPS) / level_areas).log().abs().argmin(-1)
    centre, half = centres(truth.boxes), sizes(truth.boxes) / 2
    central, around = [], []
    for index, level in enumerate(grid.levels):
        distance = (own_level - index).abs()[..., None].masked_fill(~truth.valid[..., None], 2)
        central.append(cells_within(level, centre, (CENTRE * half).clamp(min=level.stride / 2), distance == 0))
        around.append(cells_within(level, centre, IGNORED_AROUND * half, distance <= 1))
    known = ~hidden_by_regions(grid, truth.regions, truth.region_classes) & truth.labelled[:, None]
    targets, negative = torch.cat(central, 1)[..., 0], known.all(-1) & ~torch.cat(around, 1)[..., 0]
    return targets.float(), torch.where(targets, 1.0, NEGATIVE_WEIGHT * negative)


def _shape_matches(grid: Grid, truth: Truth) -> Tensor:
    """[B, cells] the object that one of a cell's tried shapes fits best, or a negative number."""
    factors = grid.anchors.new_tensor(TRIED_SHAPES)
    tried = Grid([replace(each, shapes=each.shapes * factors, start=each.start * len(factors)) for each in grid.levels])
    matches = assign_iou(tried, truth.boxes, truth.valid, 0.5, 0.5)
    image, anchor = (matches >= 0).nonzero(as_tuple=True)
    overlaps = torch.zeros_like(matches, dtype=torch.float32)
    overlaps[image, anchor] = iou(tried.boxes[anchor], truth.boxes[image, matches[image, anchor]])
    by_cell = len(matches), -1, len(factors)
    return matches.view(by_cell).gather(2, overlaps.view(by_cell).argmax(-1, keepdim=True))[..., 0]
