"""What can take BatchNorm's place. Each keeps its weights' names, and the activation that timm puts inside some."""

from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor, distributed, nn

from .layers import group_norm


class _Replacement(nn.Module):
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, original: nn.BatchNorm2d) -> None:
        super().__init__()
        self.weight, self.bias, self.eps = original.weight, original.bias, original.eps
        self.momentum = original.momentum or 0.1
        for name, buffer in original.named_buffers(recurse=False):
            self.register_buffer(name, buffer)
        self.act = getattr(original, "act", nn.Identity())

    def with_running_statistics(self, x: Tensor) -> Tensor:
        normalised = nn.functional.batch_norm(
            x, self.running_mean, self.running_var, self.weight, self.bias, training=False, eps=self.eps
        )
        return self.act(normalised)


class FrozenNorm(_Replacement):
    def __init__(self, original: nn.BatchNorm2d) -> None:
        super().__init__(original)
        self.requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        return self.with_running_statistics(x)


class GroupNorm(_Replacement):
    def __init__(self, original: nn.BatchNorm2d) -> None:
        super().__init__(original)
        self.groups = group_norm(original.num_features).num_groups

    def forward(self, x: Tensor) -> Tensor:
        return self.act(nn.functional.group_norm(x, self.groups, self.weight, self.bias, self.eps))


class SyncNorm(_Replacement):
    """BatchNorm over the images of all ranks. Unlike torch's own, it also runs on CPUs."""

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return self.with_running_statistics(x)
        mean, variance, count = _pooled_statistics(x.detach())
        self.running_mean.lerp_(mean, self.momentum)
        self.running_var.lerp_(variance * count / (count - 1).clamp(min=1), self.momentum)
        return self.act(_SyncedNorm.apply(x, self.weight, self.bias, mean, variance, count, self.eps))


class _SyncedNorm(torch.autograd.Function):
    """Normalises with given statistics, and differentiates as if they had been computed from every rank's input."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, count: Tensor, eps: float
    ) -> Tensor:
        ctx.save_for_backward(x, weight, mean, torch.rsqrt(variance + eps), count)
        return nn.functional.batch_norm(x, mean, variance, weight, bias, training=False, eps=eps)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, mean, inverse_std, count = ctx.saved_tensors
        grad = grads[0].float()
        normalised = (x - mean[:, None, None]).mul_(inverse_std[:, None, None])
        local = torch.stack([(grad * normalised).sum((0, 2, 3)), grad.sum((0, 2, 3))])  # of the weight and the bias
        pooled = local / count
        distributed.all_reduce(pooled)
        centred = torch.addcmul(grad, normalised, pooled[0, :, None, None], value=-1).sub_(pooled[1, :, None, None])
        return centred.mul_((weight * inverse_std)[:, None, None]).to(x.dtype), *local, None, None, None, None


def _pooled_statistics(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The mean and biased variance [C] over all ranks, which may hold unequal numbers of cells, and that number."""
    mean, variance = (each.double() for each in torch.batch_norm_update_stats(x.float(), None, None, 0.0))
    sums = torch.stack([mean, variance + mean**2, torch.ones_like(mean)]) * (x.numel() // x.shape[1])
    distributed.all_reduce(sums)
    mean, square = sums[:2] / sums[2]
    return mean.float(), (square - mean**2).clamp(min=0).float(), sums[2, 0].float()


def replace_batch_norms(
    root: nn.Module, replacement: Callable[[nn.BatchNorm2d], nn.Module], only: Collection[nn.Module] | None = None
) -> int:
    """Returns how many were replaced."""
    found = [
        (name, module)
        for name, module in root.named_modules()
        if isinstance(module, nn.BatchNorm2d) and (only is None or module in only)
    ]
    for name, module in found:
        root.set_submodule(name, replacement(module))
    return len(found)


def freeze_batch_norms(root: nn.Module, only: Collection[nn.Module] | None = None) -> int:
    return replace_batch_norms(root, FrozenNorm, only)
