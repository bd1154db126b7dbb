"""RoIAlign over several maps at once, as weighted sums of rows from one table of cells.

It equals torchvision's `roi_align(sampling_ratio=2, aligned=True)`, which on a CPU works out each weight again for
every channel.
"""

from typing import Any

import numpy as np
import torch
from scipy.sparse import csc_array
from torch import Tensor
from torch.nn import functional

SAMPLES = 2  # per bin and axis
TAPS = (2 * SAMPLES) ** 2  # cells that a bin reads


class Cells:
    """The cells of maps [B, C, H, W] of one width."""

    def __init__(self, maps: list[Tensor], strides: list[int]) -> None:
        self.maps, self.strides = maps, strides
        self.table = torch.cat([each.permute(0, 2, 3, 1).flatten(1, 2) for each in maps], 1).float()  # [B, cells, C]

    def pool(self, boxes: Tensor, level: Tensor, size: int) -> Tensor:
        """[B, R, size x size, C] for `boxes` [B, R, 4], each read from the map `level` [B, R]."""

        def of_level(values: list[int]) -> Tensor:  # by arithmetic, so that an export keeps the sizes dynamic
            return torch.stack([(level == index).long() * value for index, value in enumerate(values)]).sum(0)

        rows, columns = ([each.shape[axis] for each in self.maps] for axis in (2, 3))
        counts = [height * width for height, width in zip(rows, columns, strict=True)]
        start = of_level([sum(counts[:index]) for index in range(len(counts))])
        start = start + torch.arange(boxes.shape[0], device=boxes.device)[:, None] * self.table.shape[1]
        spans, width = boxes / of_level(self.strides)[..., None] - 0.5, of_level(columns)
        x, x_weights = _taps(spans[..., 0], spans[..., 2], width, size)
        y, y_weights = _taps(spans[..., 1], spans[..., 3], of_level(rows), size)
        row_starts = start[..., None, None] + y * width[..., None, None]
        cells = (row_starts[:, :, :, None, :, None] + x[:, :, None, :, None, :]).reshape(-1, TAPS)
        weights = (y_weights[:, :, :, None, :, None] * x_weights[:, :, None, :, None, :]).reshape(-1, TAPS)
        pooled = _weighted_rows(self.table.flatten(0, 1), cells, weights)
        return pooled.reshape(boxes.shape[0], boxes.shape[1], size * size, self.table.shape[2])


def _taps(first: Tensor, last: Tensor, cells: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """[B, R, size, 2 x SAMPLES] along one axis: the cells that each bin reads, and their weights."""
    steps = (torch.arange(size * SAMPLES, device=first.device).view(size, SAMPLES) + 0.5) / (size * SAMPLES)
    points = first[..., None, None] + (last - first)[..., None, None] * steps
    end = (cells[..., None, None] - 1).float()
    on_map = (points >= -1) & (points <= end + 1)
    points = torch.minimum(torch.where(on_map, points, 0.0).clamp(min=0), end)  # which also rids them of NaN
    before = points.floor()
    weights = torch.cat([(1 - points + before) * on_map, (points - before) * on_map], -1) / SAMPLES
    return torch.cat([before, torch.minimum(before + 1, end)], -1).long(), weights


def _weighted_rows(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """[N, C] from `table` [cells, C], with `rows` and `weights` [N, TAPS]."""
    if torch.onnx.is_in_onnx_export():  # an embedding bag would become a loop over the bins
        total = table[rows[:, 0]] * weights[:, :1]
        for tap in range(1, TAPS):
            total = total + table[rows[:, tap]] * weights[:, tap : tap + 1]
        return total
    if table.is_cpu:
        return _SparseProduct.apply(table, rows, weights)
    return functional.embedding_bag(rows, table, mode="sum", per_sample_weights=weights)


class _SparseProduct(torch.autograd.Function):
    """An embedding bag's own backward pass sorts the rows first, which on a CPU takes longer than the sums."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weights)
        ctx.cells = len(table)
        return functional.embedding_bag(rows, table.detach(), mode="sum", per_sample_weights=weights)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        rows, weights = (each.numpy().ravel() for each in ctx.saved_tensors)
        transposed = csc_array((weights, rows, np.arange(0, len(rows) + 1, TAPS)), (ctx.cells, len(grads[0])))
        return torch.from_numpy(transposed @ grads[0].numpy()), None, None
