"""A rough estimate of the time and the disk that some trainings will take on this machine."""

import time
from dataclasses import dataclass

import numpy as np
import psutil

from ..hardware import gpu_count
from .plan import Plan
from .trainers import load_trainer
from .trials import Training

SHARE_OF_MATMUL = 0.5  # of the machine's matrix-multiply speed, that a training step reaches on a CPU
GPU_OPERATIONS_PER_SECOND = 1e13  # an assumption, for a mid-range GPU in mixed precision
CHECKPOINT_COPIES = 4  # weights, two moments and an average
BYTES_PER_CANDIDATE = 24


@dataclass(frozen=True)
class Estimate:
    seconds: float | None
    disk_bytes: int | None
    basis: str


def estimate(plan: Plan, trainings: list[Training], gpu: bool) -> Estimate:
    """From the trainer's count of operations, at the speed of this study's finished trainings if there are any."""
    variants = {training.variant.training: training.variant for training in [*plan.trainings, *trainings]}
    costs = {key: load_trainer(v.trainer).cost(v.recipe, plan.splits.trained[v.data]) for key, v in variants.items()}
    planned = [cost for training in trainings if (cost := costs[training.variant.training])]
    if len(planned) < len(trainings):
        return Estimate(None, None, "the trainer gives no cost for this recipe")
    if not trainings:
        return Estimate(0.0, 0, "nothing is left to train")

    lanes = gpu_count() if gpu else psutil.cpu_count() or 1
    past = [
        (cost.operations, ending.seconds * training.variant.recipe.train.workers)
        for training in plan.trainings
        if (cost := costs[training.variant.training]) and (ending := training.folder.ending()) and ending.status == "ok"
    ]
    if past:
        operations, seconds = np.sum(past, axis=0)
        speed, basis = operations / seconds * min(lanes, len(past)), f"{len(past)} finished trainings"
    elif gpu:
        speed, basis = GPU_OPERATIONS_PER_SECOND * min(lanes, len(trainings)), "an assumed GPU speed"
    else:
        speed, basis = SHARE_OF_MATMUL * _matmul_speed(), "this machine's arithmetic speed"

    scored_images = sum(map(len, plan.splits.scored.values()))
    candidates = sum(training.variant.recipe.predict.max_candidates or 0 for training in trainings) * scored_images
    checkpoints = CHECKPOINT_COPIES * min(lanes, len(trainings)) * max(cost.weight_bytes for cost in planned)
    disk = sum(cost.weight_bytes for cost in planned) + checkpoints + BYTES_PER_CANDIDATE * candidates
    return Estimate(float(sum(cost.operations for cost in planned) / speed), int(disk), basis)


def _matmul_speed(side: int = 512) -> float:
    """Operations per second, on all cores."""
    matrix, seconds = np.ones((side, side), np.float32), []
    for _ in range(4):
        started = time.perf_counter()
        np.matmul(matrix, matrix)
        seconds.append(time.perf_counter() - started)
    return 2 * side**3 / min(seconds)
