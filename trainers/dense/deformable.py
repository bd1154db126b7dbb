"""Deformable convolution, built on `grid_sample`, which ONNX holds and a CPU runs quickly."""

import torch
from torch import Tensor, nn
from torch.nn import functional

TAPS = 9


def regular_taps() -> Tensor:
    """[9, 2] x and y of a 3 x 3 window, row by row."""
    return torch.cartesian_prod(*[torch.arange(-1.0, 2.0)] * 2).flip(1)


def sampling_grid(taps: Tensor) -> Tensor:
    """For `grid_sample`, from `taps` [B, 18, H, W]: x and y of each cell's nine points, in cells from that cell."""
    batch, _, rows, columns = taps.shape
    x, y = taps.float().reshape(batch, TAPS, 2, rows, columns).unbind(2)
    x = (2 * (x + torch.arange(columns, device=x.device)) + 1) / columns - 1
    y = (2 * (y + torch.arange(rows, device=y.device)[:, None]) + 1) / rows - 1
    return torch.stack([x, y], -1).flatten(1, 2)  # [B, 9 x H, W, 2]


class DeformableBlock(nn.Module):
    """A 3 x 3 convolution whose taps lie anywhere, and a ReLU."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mix = nn.Conv2d(TAPS * channels, channels, 1)
        nn.init.kaiming_normal_(self.mix.weight, nonlinearity="relu")

    def forward(self, features: Tensor, grid: Tensor) -> Tensor:
        sampled = functional.grid_sample(features.float().contiguous(), grid, align_corners=False)
        return self.mix(sampled.reshape(features.shape[0], self.mix.in_channels, *features.shape[2:])).relu()
