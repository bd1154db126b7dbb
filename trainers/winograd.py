"""Winograd's 3 x 3 convolution (Lavin and Gray, 2016), for training on one CPU core.

torch's own already multiplies as fast as the core can. This one needs 2.25 or 4 times fewer multiplications: it takes
tiles of the input and the filters to a few points, multiplies there, and takes the products back.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ablate.boxes.compiled import inner_kernel
from ablate.boxes.detections import Array

# Below either, moving the points through memory costs more than the multiplications that are saved.
MIN_CHANNELS, MIN_CELLS = 128, 128
POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}  # by a tile's side; these round less than 1 and 2

Shape = tuple[int, int, int, int]  # images, height, width, channels


def use_winograd(network: nn.Module) -> None:
    """Changes no weight or name. The layers predict as before, and so agree with their export."""
    for layer in network.modules():
        if type(layer) is nn.Conv2d and min(layer.in_channels, layer.out_channels) >= MIN_CHANNELS:
            geometry = layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups, layer.padding_mode
            if geometry == ((3, 3), (1, 1), (1, 1), (1, 1), 1, "zeros"):
                layer.__class__ = _Layer


class _Layer(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        in_fp32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        if not (self.training and in_fp32) or x.ndim != 4 or (cells := x.numel() // self.in_channels) < MIN_CELLS:
            return super().forward(x)
        # Large tiles save more, but give each filter 36 points, not 16. That pays only over enough cells.
        result = Winograd.apply(x, self.weight, 4 if cells >= 2 * self.in_channels else 2)
        return result if self.bias is None else result.add_(self.bias[:, None, None])


class Winograd(torch.autograd.Function):
    """`conv2d` with a padding of 1, in fp32, by tiles of `step` cells a side. Backward, it runs transposed."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, step: int) -> Tensor:
        ctx.tilings = inputs, filters, outputs = _tilings(step)
        points = filters.to_points(weight)
        ctx.save_for_backward(maps, points)
        return outputs.from_points(inputs.to_points(maps) @ points.mT, len(maps), *maps.shape[2:])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (maps, points), (inputs, filters, outputs) = ctx.saved_tensors, ctx.tilings
        grad, (for_maps, for_weight, _) = outputs.to_points(grads[0]), ctx.needs_input_grad
        return (
            inputs.from_points(grad @ points, len(maps), *maps.shape[2:]) if for_maps else None,
            filters.from_points(grad.mT @ inputs.to_points(maps), points.shape[1], 3, 3) if for_weight else None,
            None,
        )


class _Tiling(NamedTuple):
    """Square tiles, `step` apart, of which the first starts `margin` cells outside the map."""

    matrix: Array  # [points along a side, cells along a side]
    step: int
    margin: int

    def to_points(self, maps: Tensor) -> Tensor:
        """[N, C, H, W] to [points, tiles, C]."""
        count, channels, height, width = maps.shape
        tiles = count * -(-height // self.step) * -(-width // self.step)
        points = torch.empty(len(self.matrix) ** 2, tiles, channels)
        cells = maps.detach().permute(0, 2, 3, 1).contiguous().numpy()
        _gather(cells.ravel(), cells.shape, *self, points.numpy().ravel(), self._half(channels))
        return points

    def from_points(self, points: Tensor, count: int, height: int, width: int) -> Tensor:
        """The transpose of `to_points`. The maps are channels-last."""
        maps = torch.empty(count, points.shape[2], height, width, memory_format=torch.channels_last)
        if self.margin:
            maps.zero_()
        cells, transposed = maps.permute(0, 2, 3, 1).numpy(), self._replace(matrix=self.matrix.T.copy())
        _scatter(cells.ravel(), cells.shape, *transposed, points.numpy().ravel(), self._half(points.shape[2]))
        return maps

    def _half(self, channels: int) -> Array:
        """Room for a tile that has cells down and points across."""
        return np.empty(self.matrix.size * channels, np.float32)


@cache
def _tilings(step: int) -> tuple[_Tiling, _Tiling, _Tiling]:
    """Of the input, the filters and the output."""

    def values(terms: int) -> Array:
        """From a polynomial's coefficients to its values at the points, and at infinity."""
        return np.vstack([np.vander(POINTS[step], terms, increasing=True), np.eye(terms)[-1]])

    matrices = np.linalg.inv(values(step + 2)).T, values(3), values(step)
    inputs, filters, outputs = (np.ascontiguousarray(matrix, np.float32) for matrix in matrices)
    return _Tiling(inputs, step, 1), _Tiling(filters, 3, 0), _Tiling(outputs, step, 0)


@inner_kernel
def _mix(weights: Array, source: Array, start: int, apart: int, target: Array, add: bool) -> None:
    """The weighted sum of runs of `source` that start `apart`, three in a pass. Unsigned indices let it vectorise."""
    last = len(weights) - 1
    for first in range(0, len(weights), 3):
        a, b, c = start + first * apart, start + min(first + 1, last) * apart, start + min(first + 2, last) * apart
        of_a = weights[first]
        of_b = weights[first + 1] if first + 1 <= last else np.float32(0)
        of_c = weights[first + 2] if first + 2 <= last else np.float32(0)
        for at in range(len(target)):
            total = of_a * source[np.uint64(a + at)] + of_b * source[np.uint64(b + at)]
            total += of_c * source[np.uint64(c + at)]
            target[at] = target[at] + total if add or first else total


@inner_kernel
def _gather(cells: Array, shape: Shape, matrix: Array, step: int, margin: int, points: Array, half: Array) -> None:
    """The arrays are flat. Cells outside the map are 0, so they are left out of the sums."""
    (count, height, width, channels), (span, side) = shape, matrix.shape
    plane, tile = len(points) // span**2, 0
    for image in range(count):
        for top in range(-margin, height - margin, step):
            first, last = max(-top, 0), min(side, height - top)
            for left in range(-margin, width - margin, step):
                for row in range(first, last):
                    start = ((image * height + top + row) * width + max(left, 0)) * channels
                    for across in range(span):
                        weights, at = matrix[across][max(-left, 0) : width - left], (row * span + across) * channels
                        _mix(weights, cells, start, channels, half[at : at + channels], np.bool_(False))
                for point in range(span**2):
                    weights, at = matrix[point // span][first:last], point * plane + tile * channels
                    start = (first * span + point % span) * channels
                    _mix(weights, half, start, span * channels, points[at : at + channels], np.bool_(False))
                tile += 1


@inner_kernel
def _scatter(cells: Array, shape: Shape, matrix: Array, step: int, margin: int, points: Array, half: Array) -> None:
    """Tiles with a margin overlap, so they are added to `cells`. Others are written."""
    (count, height, width, channels), (side, span) = shape, matrix.shape
    plane, tile = len(points) // span**2, 0
    for image in range(count):
        for top in range(-margin, height - margin, step):
            for left in range(-margin, width - margin, step):
                for row in range(max(-top, 0), min(side, height - top)):
                    for across in range(span):
                        start, at = across * plane + tile * channels, across * channels
                        _mix(matrix[row], points, start, span * plane, half[at : at + channels], np.bool_(False))
                    for column in range(max(-left, 0), min(side, width - left)):
                        at = ((image * height + top + row) * width + left + column) * channels
                        _mix(matrix[column], half, np.int64(0), channels, cells[at : at + channels], margin > 0)
                tile += 1
