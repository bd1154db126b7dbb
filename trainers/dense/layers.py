"""Small building blocks."""

import math

from torch import Tensor, nn


def conv(before: int, after: int, kernel: int = 3, stride: int = 1, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(before, after, kernel, stride, kernel // 2, bias=bias)


def conv_block(before: int, after: int, norm: nn.Module | None = None, kernel: int = 3, stride: int = 1) -> nn.Module:
    layer = conv(before, after, kernel, stride, bias=norm is None)
    if norm is None:
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")  # nothing else holds the signal's scale
    return nn.Sequential(layer, norm or nn.Identity(), nn.ReLU(inplace=True))


def group_norm(channels: int) -> nn.GroupNorm:
    """32 groups as published, or fewer where a group would hold under 4 channels."""
    groups = math.gcd(32, channels)
    while groups > 1 and channels // groups < 4:
        groups //= 2
    return nn.GroupNorm(groups, channels)


def resize_like(source: Tensor, target: Tensor, mode: str = "nearest") -> Tensor:
    return nn.functional.interpolate(source, size=target.shape[2:], mode=mode)
