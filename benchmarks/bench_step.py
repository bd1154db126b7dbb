"""Loading, assignment and loss on top of the network's bare forward and backward pass. Neither side has an optimizer.

It runs on one core, so that loading cannot hide on another.
"""

import os
import tempfile
from pathlib import Path

import torch
from ablate_trainers.dense.objective import Objective
from ablate_trainers.dense.trainer import DenseTrainer
from ablate_trainers.dense.training import loader_for
from ablate_trainers.devices import training_process
from ablate_trainers.loop import move_to
from drawn_shelves import drawn_shelves
from side_by_side import Table

from ablate.protocol import Job

STEPS, BATCH = 3, 2
CASES = [("compact", (320, 320), 20), ("compact", (320, 320), 150), ("compact", (320, 320), 1000)]
CASES += [("compact", (800, 600), 150), ("compact", (800, 600), 1500), ("retinanet", (320, 320), 150)]


def compare(table: Table, arch: str, size: tuple[int, int], objects: int, folder: Path) -> None:
    data, trainer = drawn_shelves(folder, STEPS * BATCH, objects, size), DenseTrainer()
    model = {"arch": arch, "strides": (8, 16) if arch == "compact" else (8, 16, 32)}  # whatever the objects' size
    recipe = trainer.resolve(trainer.recipe(input={"size": size}, model=model, train={"batch": BATCH}), data)
    with training_process(job := Job(recipe=recipe, data=data)) as device:
        time_steps(table, f"{STEPS} steps of {arch}, {size[0]} x {size[1]}, {objects:,} boxes", job, device)


def time_steps(table: Table, what: str, job: Job, device: torch.device) -> None:
    move_to(device, objective := Objective(job.recipe, 1).train(), "fp32")
    loader, network = loader_for(job), objective.network
    ready = [batch.images for batch in loader.epoch(0, device)]

    def ours() -> None:
        for batch in loader.epoch(0, device):
            objective.zero_grad()
            (loss := sum(objective(batch).values())).backward()
        loss.item()  # waits for a GPU

    def bare() -> None:
        for images in ready:
            objective.zero_grad()
            predicted = network.head(network.levels(images))
            (loss := predicted.logits.mean() + predicted.deltas.mean()).backward()
        loss.item()

    ours(), bare()
    table.compare(what, "the bare passes", ours, bare)


if __name__ == "__main__":
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    results = Table(__doc__)
    for case in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            compare(results, *case, Path(scratch))
