"""How many cores and GPUs each training gets, and how many trainings run at once."""

from dataclasses import dataclass

from ..errors import InputError
from ..study.schema import Resources

BYTES_PER_WORKER = 3 << 30  # about what torch and a training need; it keeps a many-core machine from swapping
MAX_CPUS_PER_GPU = 8


@dataclass(frozen=True)
class Placement:
    cpus: float  # per worker
    gpus: float  # per worker
    concurrent: int

    def bundles(self, workers: int) -> list[dict[str, float]]:
        return [{"CPU": self.cpus, **({"GPU": self.gpus} if self.gpus else {})} for _ in range(workers)]

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))


def place(asked: Resources, nodes: list[dict[str, float]], gpus: float, workers: list[int]) -> Placement:
    """`workers` holds `train.workers` for each of the study's trainings, finished ones too.

    Counting those keeps the threads, and with them the last bits of a result, the same after a resume.
    """
    widest = max(workers)
    cpus = sum(node.get("CPU", 0) for node in nodes)
    most_cpus = max(node.get("CPU", 0) for node in nodes)
    gpus_each = asked.gpus_per_trial / widest if asked.gpus_per_trial is not None else min(gpus, 1)
    if gpus_each * widest > gpus:
        raise InputError(
            f"A trial needs {gpus_each * widest:g} GPUs (resources.gpus_per_trial, or one for each of train.workers), "
            f"but the study may use {gpus:g}. Ask for fewer, or set resources.max_gpus to 0 to train on the CPU."
        )
    if gpus_each > 1 or (widest > 1 and 0 < gpus_each < 1):
        raise InputError(
            f"resources.gpus_per_trial is {asked.gpus_per_trial:g}, but train.workers is {widest}, and each worker "
            "takes one GPU. Make them equal."
        )
    by_memory = max(1, int(sum(node.get("memory", 0) for node in nodes) // BYTES_PER_WORKER))
    slots = int(gpus / gpus_each) if gpus_each else min(int(cpus), by_memory)
    at_once = min(slots, sum(workers), (asked.max_concurrent or len(workers)) * widest)
    cpus_each: float = min(max(1, cpus // at_once), most_cpus, MAX_CPUS_PER_GPU if gpus_each else most_cpus)
    if asked.cpus_per_trial:
        cpus_each = max(1, asked.cpus_per_trial // widest)
        if cpus_each > most_cpus or asked.cpus_per_trial > cpus:
            raise InputError(
                f"resources.cpus_per_trial asks for {asked.cpus_per_trial} cores, but the largest node has "
                f"{most_cpus:g}. Ask for fewer."
            )
    cpus_each = min(cpus_each, cpus // widest or int(100 * cpus / widest) / 100)  # workers may have to share cores
    # Under a GPU cap the count must hold for the widest trainings; otherwise Ray's own accounting limits them.
    capped = gpus_each and gpus < sum(node.get("GPU", 0) for node in nodes)
    return Placement(
        cpus_each, gpus_each, min(max(1, slots // widest) if capped else slots, asked.max_concurrent or slots)
    )
