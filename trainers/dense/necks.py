"""Necks. Each is built from the widths of the backbone's maps, a width, and the real stride of each level.

It takes those maps, finest first, and gives one map per level. Level i has the size of map i; any further level
halves the one before.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

from .layers import conv, conv_block, resize_like


class FPN(nn.Module):
    def __init__(self, inputs: list[int], channels: int, strides: list[int]) -> None:
        super().__init__()
        self.laterals = nn.ModuleList(conv(width, channels, 1) for width in inputs)
        self.outputs = nn.ModuleList(conv(channels, channels) for _ in strides[: len(inputs)])
        self.extras = nn.ModuleList(conv(channels, channels, stride=2) for _ in strides[len(inputs) :])

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        merged = [lateral(each) for lateral, each in zip(self.laterals, maps, strict=True)]
        for index in reversed(range(len(merged) - 1)):
            merged[index] = merged[index] + resize_like(merged[index + 1], merged[index])
        levels = [output(each) for output, each in zip(self.outputs, merged, strict=False)]
        for index, extra in enumerate(self.extras):
            levels.append(extra(levels[-1].relu() if index else levels[-1]))
        return levels


class BalancedFPN(FPN):
    """Averages an FPN's levels at the middle one's size, refines the mean, and adds it back to each."""

    def __init__(self, inputs: list[int], channels: int, strides: list[int]) -> None:
        super().__init__(inputs, channels, strides)
        self.strides, self.middle = strides, (len(strides) - 1) // 2
        self.refine = conv(channels, channels)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        levels = super().forward(maps)
        middle, middle_stride = levels[self.middle], self.strides[self.middle]
        pairs = list(zip(levels, self.strides, strict=True))
        gathered = torch.stack([_resample(level, stride, middle, middle_stride) for level, stride in pairs]).mean(0)
        refined = self.refine(gathered)
        return [level + _resample(refined, middle_stride, level, stride) for level, stride in pairs]


class HRFPN(nn.Module):
    """Joins all maps at the finest size, and pools that into the levels."""

    def __init__(self, inputs: list[int], channels: int, strides: list[int]) -> None:
        super().__init__()
        # A 1x1 convolution commutes with upsampling, so each map is reduced first, at its own small size.
        self.reductions = nn.ModuleList(conv(width, channels, 1) for width in inputs)
        self.outputs = nn.ModuleList(conv(channels, channels) for _ in strides)
        self.windows = [stride // strides[0] for stride in strides]

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        joined, *coarser = (reduce(each) for reduce, each in zip(self.reductions, maps, strict=True))
        for each in coarser:
            joined = joined + resize_like(each, joined, "bilinear")
        return [
            output(functional.avg_pool2d(joined, window, ceil_mode=True, count_include_pad=False))
            for output, window in zip(self.outputs, self.windows, strict=True)
        ]


class SSDNeck(nn.Module):
    """The backbone's maps as they are, the first L2-normalised, then extra layers. No top-down path."""

    def __init__(self, inputs: list[int], channels: int, strides: list[int], vgg: bool = False) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.full((inputs[0],), 20.0))
        self.count = len(strides)
        self.top: nn.Module = nn.Identity()
        widths = [inputs[-1], 2 * channels] + [channels] * len(strides)
        if vgg:  # its two fully connected layers, as convolutions
            widths[0] = 4 * channels
            wide = nn.Conv2d(inputs[-1], widths[0], 3, padding=6, dilation=6)
            self.top = nn.Sequential(nn.MaxPool2d(3, 1, 1), wide, nn.ReLU(), conv_block(widths[0], widths[0], kernel=1))
        self.extras = nn.ModuleList(
            nn.Sequential(conv_block(before, after // 2, kernel=1), conv_block(after // 2, after, stride=2))
            for (before, after), _ in zip(pairwise(widths), strides[len(inputs) :], strict=False)
        )

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        levels = [*maps[:-1], self.top(maps[-1])]
        for extra in self.extras:
            levels.append(extra(levels[-1]))
        first = maps[0].float()
        levels[0] = first * torch.rsqrt(first.square().sum(1, keepdim=True) + 1e-6) * self.scale[:, None, None]
        return levels[: self.count]


NECKS = {"fpn": FPN, "balanced_fpn": BalancedFPN, "hrfpn": HRFPN, "ssd": SSDNeck}


def _resample(source: Tensor, stride: int, target: Tensor, target_stride: int) -> Tensor:
    if stride <= target_stride:
        return functional.max_pool2d(source, target_stride // stride, ceil_mode=True)
    enlarged = functional.interpolate(source, scale_factor=float(stride // target_stride))
    return enlarged[:, :, : target.shape[2], : target.shape[3]]
