"""The anchors of one canvas. They are numbered by level, then row, column and shape, as the head's outputs are."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from .box_math import corners


@dataclass(frozen=True)
class Level:
    stride: int
    rows: int
    columns: int
    shapes: Tensor  # [K, 2] width and height
    start: int  # the number of its first anchor

    def axis(self, axis: int) -> Tensor:
        """The cells' centres along x (0) or y (1), in pixels."""
        cells = torch.arange((self.columns, self.rows)[axis], device=self.shapes.device)
        return (cells.float() + 0.5) * self.stride

    def anchors(self) -> Tensor:
        """[rows x columns x K, 4] centre and size. Built by broadcasting, so that an export keeps its sizes dynamic."""
        x, y = self.axis(0)[None, :, None], self.axis(1)[:, None, None]
        zero = 0 * (x + y + self.shapes[:, 0])
        return torch.stack([x + zero, y + zero, self.shapes[:, 0] + zero, self.shapes[:, 1] + zero], -1).reshape(-1, 4)

    def around(self, points: Tensor, side: int) -> Tensor:
        """[..., cells, K] the anchors of the `side` x `side` cells nearest to each point [..., 2]. `side` is odd."""
        spans = []
        for axis, cells in enumerate((self.columns, self.rows)):
            span = min(side, cells)
            first = ((points[..., axis] / self.stride).floor().long() - side // 2).clamp(0, cells - span)
            spans.append(first[..., None] + torch.arange(span, device=points.device))
        numbers = (spans[1][..., :, None] * self.columns + spans[0][..., None, :]).flatten(-2)
        return self.start + numbers[..., None] * len(self.shapes) + torch.arange(len(self.shapes), device=points.device)


@dataclass(frozen=True)
class Grid:
    levels: list[Level]

    @classmethod
    def over(cls, maps: list[Tensor], strides: list[int], shapes: list[Tensor]) -> "Grid":
        levels, start = [], 0
        for each, stride, level_shapes in zip(maps, strides, shapes, strict=True):
            levels.append(Level(stride, each.shape[2], each.shape[3], level_shapes, start))
            start = start + each.shape[2] * each.shape[3] * level_shapes.shape[0]
        return cls(levels)

    @cached_property
    def anchors(self) -> Tensor:
        """[A, 4] centre and size."""
        return torch.cat([level.anchors() for level in self.levels])

    @cached_property
    def boxes(self) -> Tensor:
        """[A, 4] xyxy."""
        return corners(self.anchors[:, :2], self.anchors[:, 2:])
