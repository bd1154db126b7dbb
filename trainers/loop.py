"""The one training loop. It needs neither Ray nor MLflow."""

from collections.abc import Callable
from typing import TypeVar, cast

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from ablate.hardware import native_precision
from ablate.inference.detector import Detector
from ablate.protocol import Checkpoint, DivergedError, Handle, Job

from .devices import mean_over_ranks, seed_torch
from .optimizers import build_optimizer, set_rate
from .pipeline.loader import Loader
from .settings import LoopTrain
from .state import load_optimizer, load_weights, optimizer_arrays, weights_of
from .winograd import use_winograd

M = TypeVar("M", bound=nn.Module)

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
CHECK_EVERY = 20  # steps between looks at the loss, each of which makes a GPU wait
AVERAGED_SHARE = 0.1  # of the training's steps


def fit(
    objective: M,
    loader: Loader,
    job: Job,
    handle: Handle,
    device: torch.device,
    detector: Callable[[M], Detector],
    loader_at: Callable[[int], Loader] | None = None,
) -> M:
    """Trains `objective`, a module from a `Batch` to named losses. Returns it, or its moving average.

    `loader_at` is asked before each epoch for a loader of the same length, such as one with mined labels.
    """
    settings: LoopTrain = job.recipe.train
    steps = settings.epochs * len(loader)
    precision = settings.precision or native_precision(device.type == "cuda")
    move_to(device, objective, precision)
    optimizer, parameters = build_optimizer(objective, settings), list(objective.parameters())
    scaler = torch.amp.GradScaler(device.type, enabled=precision == "fp16")
    average = _moving_average(objective, steps) if settings.averaging == "ema" else None
    result = objective if average is None else cast(M, average.module)
    saved = nn.ModuleDict({"model": objective} | ({} if average is None else {"average": average}))

    checkpoint = handle.restore()
    if checkpoint:
        load_weights(saved, checkpoint.arrays)
        load_optimizer(optimizer, checkpoint.arrays)
        scaler.load_state_dict(checkpoint.state["scaler"])
    forward: nn.Module = objective
    if job.rank.count > 1:  # static_graph tolerates backbone layers that feed no level
        forward = DistributedDataParallel(objective, forward_sync_buffers=False, static_graph=True)

    for epoch in range(checkpoint.step if checkpoint else 0, settings.epochs):
        loader = loader_at(epoch) if loader_at else loader
        seed_torch(job.seed, epoch + 1, job.rank.index)  # for dropout and the like
        objective.train()
        sums: dict[str, Tensor] = {}
        for step, batch in enumerate(loader.epoch(epoch, device, job.device.threads), epoch * len(loader)):
            set_rate(optimizer, settings, step, steps)
            with torch.autocast(device.type, DTYPES[precision], enabled=precision != "fp32"):
                losses: dict[str, Tensor] = forward(batch)
            loss = torch.stack(list(losses.values())).sum()
            optimizer.zero_grad()
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            _clip(parameters, settings.clip)
            scaler.step(optimizer)
            scaler.update()
            if average is not None:
                average.update_parameters(objective)
            for name, value in {"loss": loss, **{f"loss_{name}": part for name, part in losses.items()}}.items():
                sums[name] = sums.get(name, 0) + value.detach()
            if step % CHECK_EVERY == 0:
                _require_finite([sums["loss"]], step)
            handle.progress((step + 1) / steps)

        _require_finite([sums["loss"], *objective.state_dict().values()], step)
        metrics = {name: mean_over_ranks(total).item() / len(loader) for name, total in sums.items()}
        if job.rank.index == 0:
            arrays = weights_of(saved) | optimizer_arrays(optimizer)
            reached = Checkpoint(epoch + 1, arrays, {"scaler": scaler.state_dict()})
            handle.report(epoch + 1, metrics | {"lr": optimizer.param_groups[0]["lr"]}, reached, detector(result))
    return result


def move_to(device: torch.device, module: nn.Module, precision: str) -> None:
    """In the form that trains fastest there."""
    module.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    if (device.type, precision, torch.get_num_threads()) == ("cpu", "fp32", 1):
        use_winograd(module)


def _clip(parameters: list[nn.Parameter], limit: float) -> None:
    """Most steps are under the limit. A CPU then skips a pass over the gradients; a GPU would wait to learn that."""
    norm = nn.utils.get_total_norm([each.grad for each in parameters if each.grad is not None])
    if not (norm.is_cpu and norm < limit):
        nn.utils.clip_grads_with_norm_(parameters, limit, norm)


def _moving_average(module: nn.Module, steps: int) -> AveragedModel:
    decay = 1 - 1 / max(AVERAGED_SHARE * steps, 2)
    return AveragedModel(module, multi_avg_fn=get_ema_multi_avg_fn(decay), use_buffers=True)


def _require_finite(tensors: list[Tensor], step: int) -> None:
    """The ranks agree on the answer, so that none is left waiting for one that gave up."""
    extremes = [each.float() for tensor in tensors if tensor.numel() for each in (tensor.amin(), tensor.amax())]
    if mean_over_ranks(torch.stack(extremes).isfinite().all().float()) < 1:
        raise DivergedError(f"The loss or the weights stopped being finite by step {step + 1}. Lower train.lr.")
