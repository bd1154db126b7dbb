"""Optimizers, and their settings at each step."""

import math
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from .settings import LoopTrain

SECOND_BETA = 0.95  # at torch's 0.999, the first steps' large gradients would damp all of a short training
DROPS = (2 / 3, 11 / 12)  # the `step` schedule: after epochs 8 and 11 of 12


def build_optimizer(module: nn.Module, settings: LoopTrain) -> Optimizer:
    assert settings.lr is not None and settings.momentum is not None
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    groups: list[dict[str, Any]] = [
        {"params": [each for each in trained if each.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [each for each in trained if each.ndim <= 1], "weight_decay": 0.0},
    ]
    fused = True if trained[0].is_cpu else None  # torch's default on a CPU makes several passes per tensor
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, settings.lr, momentum=settings.momentum, fused=fused)
    return {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[settings.optimizer](groups, settings.lr, fused=fused)


def lr_share(settings: LoopTrain, step: int, steps: int) -> float:
    """The learning rate at `step` (from 0) of `steps`, as a share of its peak."""
    warmup = settings.warmup or 0
    if step < warmup:
        risen = (step + 1) / (warmup + 1)
        return 1 - 0.96 * _half_cosine(risen) if settings.schedule == "one_cycle" else risen
    if settings.schedule == "constant":
        return 1.0
    if settings.schedule == "step":
        return 0.1 ** sum(step >= round(drop * steps) for drop in DROPS)
    return _half_cosine((step - warmup) / (steps - warmup))


def set_rate(optimizer: Optimizer, settings: LoopTrain, step: int, steps: int) -> None:
    assert settings.lr is not None and settings.momentum is not None
    share = lr_share(settings, step, steps)
    momentum = settings.momentum
    if settings.schedule == "one_cycle":  # it mirrors the rate: 0.9 goes from 0.95 to 0.85 and back
        momentum = max(momentum + (1 - momentum) * (0.5 - share), momentum / 2)
    for group in optimizer.param_groups:
        group["lr"] = settings.lr * share
        group.update({"betas": (momentum, SECOND_BETA)} if "betas" in group else {"momentum": momentum})


def _half_cosine(progress: float) -> float:
    return (1 + math.cos(math.pi * progress)) / 2
