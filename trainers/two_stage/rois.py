"""The second stage: what each region of interest (RoI) reads, and the head that judges it."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from ..dense.box_math import area, as_anchors, decode
from ..state import mark_class_rows
from .roi_align import Cells

Pooler = Callable[[Tensor], Tensor]  # RoIs [B, R, 4] to features [B, R, bins, C]

CELLS_PER_SIDE = 14  # a RoI of 224 pixels reads the level at stride 16, as in FPN


class LevelFeatures(nn.Module):
    """Each RoI reads the one level that suits its size. `strides` are real; `finest` is before any is removed."""

    def __init__(self, strides: list[int], finest: int, size: int) -> None:
        super().__init__()
        self.strides, self.finest, self.size = strides, finest, size

    def forward(self, maps: list[Tensor], levels: list[Tensor]) -> Pooler:
        cells = Cells(levels[: len(self.strides)], self.strides)

        def pool(rois: Tensor) -> Tensor:
            level = torch.zeros_like(rois[..., 0], dtype=torch.long)
            for index in range(1, len(self.strides)):
                level = level + (area(rois) >= (CELLS_PER_SIDE * self.finest << index) ** 2).long()
            return cells.pool(rois, level, self.size)

        return pool


class JoinedFeatures(nn.Module):
    """Each RoI reads several of the backbone's stages (Sun et al., 2018). Each is L2-normalised, so none dominates."""

    def __init__(self, widths: list[int], strides: list[int], channels: int, size: int) -> None:
        super().__init__()
        self.strides, self.size = strides, size
        # A learnt scale, in place of the published fixed norm. At the start a feature is about 1.
        self.scale = nn.Parameter(torch.ones(sum(widths)))
        self.reduce = nn.Linear(sum(widths), channels)

    def forward(self, maps: list[Tensor], levels: list[Tensor]) -> Pooler:
        stages = [
            Cells([each], [stride]) for each, stride in zip(maps[-len(self.strides) :], self.strides, strict=True)
        ]

        def pool(rois: Tensor) -> Tensor:
            only = torch.zeros_like(rois[..., 0], dtype=torch.long)
            pooled = [cells.pool(rois, only, self.size) for cells in stages]
            joined = torch.cat(
                [each * (each.square().mean((2, 3), keepdim=True) + 1e-8).rsqrt() for each in pooled], -1
            )
            return nn.functional.linear(joined, self.reduce.weight * self.scale, self.reduce.bias)

        return pool


class RoiHead(nn.Module):
    """One box for all classes, as in Cascade R-CNN. Later stages, counted from 0, make finer corrections."""

    def __init__(self, features: int, width: int, classes: int, stage: int, norm: bool) -> None:
        super().__init__()
        self.box_weights = (10.0 * (stage + 1), 5.0 * (stage + 1))
        self.layers = nn.Sequential()
        for before in (features, width):
            self.layers.extend([nn.Linear(before, width), nn.LayerNorm(width) if norm else nn.Identity(), nn.ReLU()])
        self.classes, self.offsets = nn.Linear(width, classes), nn.Linear(width, 4)
        nn.init.normal_(self.classes.weight, std=0.01)
        nn.init.constant_(self.classes.bias, -math.log(3 * classes))  # a quarter of the RoIs are foreground
        nn.init.normal_(self.offsets.weight, std=0.001)
        nn.init.zeros_(self.offsets.bias)
        mark_class_rows(self.classes)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [B, R, classes] against a background of 0, and box offsets [B, R, 4]."""
        hidden = self.layers(features.flatten(2))
        return self.classes(hidden).float(), self.offsets(hidden).float()

    def refined(self, rois: Tensor, offsets: Tensor) -> Tensor:
        return decode(offsets, as_anchors(rois), self.box_weights)
