"""RepPoints (Yang et al., 2019): each cell places nine points, reads the features there, and refines them once."""

from dataclasses import replace
from typing import cast

import torch
from torch import Tensor, nn

from ..devices import mean_over_ranks
from ..pipeline.batch import Truth
from .assigners import settle
from .box_math import EPS, area, centres, corners, encode
from .deformable import TAPS, DeformableBlock, regular_taps, sampling_grid
from .grid import Grid
from .head import Head, Predictions, per_anchor
from .layers import conv, conv_block
from .losses import corner_loss
from .recipe import DenseModel

FIRST_SPREAD = 2  # cells between the points at the start, which makes a box of 3.5 cells
POINT_GRADIENT, MOMENT_GRADIENT = 0.1, 0.01
FIRST_WEIGHT = 0.5  # of the first stage's loss


class RepPointsHead(Head):
    kernel, box_values = 1, 2 * TAPS

    def __init__(self, model: DenseModel, widths: list[int], strides: list[int], classes: int, softmax: bool) -> None:
        super().__init__(model, widths, strides, classes, softmax)
        points = conv(widths[0], 2 * TAPS, 1)
        nn.init.normal_(points.weight, std=0.01)
        cast(Tensor, points.bias).data = FIRST_SPREAD * regular_taps().flatten()
        self.first_points = nn.Sequential(conv_block(widths[0], widths[0]), points)
        self.for_classes, self.for_boxes = DeformableBlock(widths[0]), DeformableBlock(widths[0])
        self.moments = nn.Parameter(torch.zeros(2))

    def forward(self, levels: list[Tensor]) -> Predictions:
        firsts, features = [], []
        for for_classes, for_boxes in self.towers(levels):
            points = self.first_points(for_boxes)
            taps = sampling_grid(_damped(points, POINT_GRADIENT))
            firsts.append(per_anchor(points, 2 * TAPS))
            features.append((self.for_classes(for_classes, taps), self.for_boxes(for_boxes, taps)))
        grid, first = self.grid(levels), torch.cat(firsts, 1)
        predicted, moments = self.predict(features, grid), _damped(self.moments, MOMENT_GRADIENT)
        priors = _on_canvas(moment_boxes(first, moments), grid)
        refined = _on_canvas(moment_boxes(first.detach() + predicted.deltas, moments), grid)
        deltas = encode(corners(refined[..., :2], refined[..., 2:]), priors.detach(), self.box_weights)
        return replace(predicted, deltas=deltas, priors=priors)

    def own_losses(self, predicted: Predictions, truth: Truth) -> dict[str, Tensor]:
        assert predicted.priors is not None
        matches = nearest_cells(predicted.grid, truth.boxes, truth.valid)
        image, cell = (matches >= 0).nonzero(as_tuple=True)
        boxes, wanted = corners(*predicted.priors[image, cell].split(2, -1)), truth.boxes[image, matches[image, cell]]
        count = mean_over_ranks((matches >= 0).sum().float()).clamp(min=1)
        return {"first_points": FIRST_WEIGHT * corner_loss(boxes, wanted, predicted.grid.anchors[cell]).sum() / count}


def moment_boxes(points: Tensor, moments: Tensor) -> Tensor:
    """[B, A, 4] centre and size, from the mean and the deviation of `points` [B, A, 18], which are x, y, x, y..."""
    pairs = points.reshape(points.shape[0], -1, TAPS, 2)
    centre = pairs.mean(2)
    variance = (pairs - centre[:, :, None]).square().sum(2) / (TAPS - 1)
    return torch.cat([centre, 2 * (variance + 1e-4).sqrt() * moments.exp()], -1)


def nearest_cells(grid: Grid, boxes: Tensor, valid: Tensor) -> Tensor:
    """[B, A] as an assigner gives: each object takes one cell, on the coarsest level whose square it fills."""
    near = torch.cat([level.around(centres(boxes), 1).flatten(2) for level in grid.levels], 2)  # [B, G, levels]
    squares = torch.cat([level.shapes.prod(1) for level in grid.levels])
    cell = near.gather(2, (area(boxes)[..., None] >= squares[1:]).sum(-1, keepdim=True))
    distance = (grid.anchors[cell, :2] - centres(boxes)[:, :, None]).norm(dim=-1)
    return settle(grid, cell, valid[..., None], 1 / (distance + EPS))


def _on_canvas(boxes: Tensor, grid: Grid) -> Tensor:
    """From cells around each cell, to pixels."""
    strides = torch.cat([torch.full_like(level.anchors()[:, :1], level.stride) for level in grid.levels])
    return torch.cat([grid.anchors[:, :2] + boxes[..., :2] * strides, boxes[..., 2:] * strides], -1)


def _damped(values: Tensor, share: float) -> Tensor:
    """The same values, through which only `share` of the gradient flows."""
    return values.detach() + share * (values - values.detach())
