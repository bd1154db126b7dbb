"""Stride removal: the same weights, computed at every cell that the stride used to skip."""

from typing import Any

from torch import Tensor, nn
from torch.nn.modules.utils import _pair


def remove_strides(layers: list[tuple[nn.Module, int, int]], limit: int) -> None:
    """Holds every map at a stride of `limit` or finer. `layers` gives each module's input and output stride."""
    for module, before, after in layers:
        if after <= limit or not isinstance(module, nn.Conv2d | nn.MaxPool2d | nn.AvgPool2d):
            continue
        layer: Any = module
        spread = max(before // limit, 1)  # how many cells now lie between two of the old input's
        strided, kernel = _pair(layer.stride) != (1, 1), _pair(layer.kernel_size)[0]
        layer.stride = (1, 1)
        if isinstance(module, nn.AvgPool2d):
            spread = 1  # it has no dilation, and averages its nearest cells instead
        else:
            layer.dilation = tuple(spread * each for each in _pair(layer.dilation))
            if not isinstance(layer.padding, str):
                layer.padding = tuple(spread * each for each in _pair(layer.padding))
        if strided and kernel % 2 == 0:  # an even window cannot be padded evenly
            module.register_forward_pre_hook(_PadEnds(spread * (kernel - 1)))


class _PadEnds:
    def __init__(self, cells: int) -> None:
        self.cells = cells

    def __call__(self, module: nn.Module, inputs: tuple[Tensor]) -> Tensor:
        return nn.functional.pad(inputs[0], (0, self.cells, 0, self.cells))
