"""How many cores and GPUs each training gets, and how many trainings run at once."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ..errors import InputError
from ..study.schema import Resources
from .nodes import Amounts

BYTES_PER_WORKER = 3 << 30  # about what torch and a training need; it keeps a many-core machine from swapping
MAX_CPUS_PER_GPU = 8
MAX_WORKERS_PER_CPU = 100
GPU_KIND = "accelerator_type:"  # Ray gives each node a resource that names its kind of GPU


@dataclass(frozen=True)
class Placement:
    cpus: float  # reserved per worker
    gpus: float  # per worker
    threads: int  # per worker; kept when it gets more room, since the count reaches a result's last bits
    slots: int  # workers at once
    concurrent: int  # trainings at once
    gpu_kind: str = ""

    def bundles(self, workers: int) -> list[Amounts]:
        wanted = {"CPU": self.cpus, "GPU": self.gpus, self.gpu_kind: 0.001 * bool(self.gpu_kind)}
        return [{name: amount for name, amount in wanted.items() if amount} for _ in range(workers)]


def place(asked: Resources, nodes: list[Amounts], gpus: float, workers: list[int]) -> Placement:
    """`workers` holds `train.workers` for each of the study's trainings, finished ones too.

    Counting those keeps the threads, and with them the last bits of a result, the same after a resume.
    """
    widest = max(workers)
    gpus_each = _gpus_per_worker(asked, gpus, widest)
    if gpus_each:
        nodes = [node for node in nodes if node.get("GPU")]
        slots = int(gpus) * int(1 / gpus_each + 1e-6)  # a share cannot straddle two GPUs
    else:
        memory = sum(node.get("memory", math.inf) for node in nodes)
        slots = max(widest, int(min(sum(node["CPU"] for node in nodes), memory / BYTES_PER_WORKER)))
    most_cpus = int(max(node["CPU"] for node in nodes))
    if asked.cpus_per_trial:
        cpus: float = max(1, asked.cpus_per_trial // widest)
        if _fitting(nodes, cpus, gpus_each) < widest:
            raise InputError(
                f"resources.cpus_per_trial asks for {asked.cpus_per_trial} cores, but the largest node has "
                f"{most_cpus}, and the cluster {sum(node['CPU'] for node in nodes):g}. Ask for fewer."
            )
    else:
        at_once = min(slots, sum(workers), (asked.max_concurrent or len(workers)) * widest)
        whole = range(min(most_cpus, MAX_CPUS_PER_GPU) if gpus_each else most_cpus, 0, -1)
        shares = [int(100 / sharing) / 100 for sharing in range(2, MAX_WORKERS_PER_CPU + 1)]
        cpus = next((each for each in [*whole, *shares] if _fitting(nodes, each, gpus_each) >= at_once), shares[-1])
    slots = min(slots, _fitting(nodes, cpus, gpus_each))
    if slots < widest:
        raise InputError(f"train.workers is {widest}, but this cluster has room for {slots}. Ask for fewer.")
    return Placement(cpus, gpus_each, max(1, int(cpus)), slots, min(slots, asked.max_concurrent or slots))


def more_gpu_memory(placement: Placement, gpu_bytes: Mapping[str, float]) -> Placement | None:
    """A whole GPU, and then one of the largest kind. `gpu_bytes` gives the memory of each kind."""
    if 0 < placement.gpus < 1:
        slots = placement.slots // int(1 / placement.gpus + 1e-6) or 1
        return replace(placement, gpus=1, slots=slots, concurrent=min(slots, placement.concurrent))
    if placement.gpus and not placement.gpu_kind and len(set(gpu_bytes.values())) > 1:
        return replace(placement, gpu_kind=max(gpu_bytes, key=gpu_bytes.__getitem__))
    return None


def more_host_memory(placement: Placement, nodes: list[Amounts], widest: int) -> Placement | None:
    """A node without neighbours: it reserves the cores of the one with the most memory, and runs one at a time."""
    suited = [node for node in nodes if _fitting([node], placement.cpus, placement.gpus)]
    largest = max(suited, key=lambda node: node.get("memory", 0), default={"CPU": 0})
    alone = replace(placement, cpus=max(placement.cpus, largest["CPU"] // widest), concurrent=1)
    return None if alone == placement else alone


def fits(placement: Placement, nodes: list[Amounts], workers: int) -> bool:
    suited = [node for node in nodes if not placement.gpu_kind or placement.gpu_kind in node]
    return _fitting(suited, placement.cpus, placement.gpus) >= workers


def _gpus_per_worker(asked: Resources, gpus: float, widest: int) -> float:
    each = asked.gpus_per_trial / widest if asked.gpus_per_trial is not None else min(gpus, 1)
    if each * widest > gpus:
        raise InputError(
            f"A trial needs {each * widest:g} GPUs (resources.gpus_per_trial, or one for each of train.workers), but "
            f"the study may use {gpus:g}, counting any that an autoscaler can add. Ask for fewer, or set "
            "resources.max_gpus to 0 to train on the CPU."
        )
    if each > 1 or (widest > 1 and 0 < each < 1):
        raise InputError(
            f"resources.gpus_per_trial is {asked.gpus_per_trial:g}, but train.workers is {widest}, and each worker "
            "takes one GPU. Make them equal."
        )
    return each


def _fitting(nodes: list[Amounts], cpus: float, gpus: float) -> int:
    """How many such workers the nodes hold. A worker cannot straddle two."""

    def on(node: Amounts) -> int:
        by_cpus = int(node["CPU"] / cpus + 1e-6)
        return min(by_cpus, int(node.get("GPU", 0)) * int(1 / gpus + 1e-6)) if gpus else by_cpus

    return sum(map(on, nodes))
