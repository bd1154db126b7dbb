"""Training images per second beside torchvision, on the same RetinaNet; and frame rates. Both in mixed precision.

    python benchmarks/bench_gpu.py

It needs neither Ray, MLflow, data nor a network. Without a GPU it trains a smaller case, on one core.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from ablate_trainers.dense.network import Network
from ablate_trainers.dense.trainer import DenseTrainer
from ablate_trainers.state import weights_of
from drawn_shelves import drawn_shelves
from peers import retinanet
from side_by_side import Run, Table, call

from ablate.data.coco_export import write_coco
from ablate.data.dataset import Dataset
from ablate.data.pixels import read_image
from ablate.inference.predict import predict_images
from ablate.inference.suppress import suppress
from ablate.protocol import Device, Handle, Job

GPU, OBJECTS = torch.cuda.is_available(), 150
BACKBONE, SIZE, IMAGES, BATCH, THREADS = (
    ("resnet50", (800, 600), 512, 8, 8) if GPU else ("resnet18", (320, 320), 8, 2, 1)
)
RETINANET = {"arch": "retinanet", "channels": 256, "head_convs": 4, "strides": (8, 16, 32, 64, 128), "anchors": "stock"}


class Laps(Handle):
    """Times each epoch but the first, which pays for set-up. On a GPU, the memory is the GPU's."""

    def __init__(self) -> None:
        self.ends: list[float] = []

    def report(self, *_: object) -> None:
        if GPU and not self.ends:
            query = [
                "nvidia-smi",
                "-i",
                "0",
                "--query-gpu=utilization.gpu",
                "--format=csv,noheader,nounits",
                "-lms=200",
            ]
            self.sampler = subprocess.Popen(query, stdout=subprocess.PIPE, text=True)
        self.ends.append(time.perf_counter())

    def of(self, name: str, training: Callable[[], object]) -> Run:
        mebibytes = call(training).mebibytes
        seconds = (self.ends[-1] - self.ends[0]) / (len(self.ends) - 1) / IMAGES
        if GPU:
            self.sampler.terminate()
            busy = np.mean(np.array(self.sampler.communicate()[0].split(), float))
            print(f"{name}: {1 / seconds:.0f} images per second, with the GPU {busy:.0f}% busy", file=sys.stderr)
            mebibytes = torch.cuda.max_memory_allocated() / 2**20
            torch.cuda.reset_peak_memory_stats()
        return Run(seconds, mebibytes)


def ours(data: Dataset) -> Run:
    trainer, laps = DenseTrainer(), Laps()
    model = RETINANET | {"backbone": BACKBONE, "pretrained": True}
    asked = trainer.recipe(input={"size": SIZE}, model=model, loss={"box": "giou"}, train={"epochs": 2, "batch": BATCH})
    recipe = trainer.resolve(asked, data)
    recipe = recipe.but(model=recipe.model.but(pretrained=False))  # the same frozen layers, and no download
    return laps.of(
        "ablate", partial(trainer.train, Job(recipe=recipe, data=data, device=Device(threads=THREADS)), laps)
    )


def theirs(coco: Path) -> Run:
    torch.set_num_threads(THREADS)
    images, laps = retinanet.images_of(coco, "train", SIZE), Laps()
    model = retinanet.build(1, 32, BACKBONE, pretrained=False)
    batches = retinanet.batches_of(images, BATCH, shuffle=True, workers=THREADS * GPU)
    return laps.of("torchvision", partial(retinanet.train, model, batches, epochs=2, report=laps.report))


def apart(side: Callable[..., Run], data: object) -> Run:
    """In a process of its own, as our training tunes its process's allocator."""
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(side, data).result()


def frame_rate(table: Table, name: str, model: dict[str, object], size: tuple[int, int], data: Dataset) -> None:
    """From pixels to final boxes, in fp32. With random weights, 2,048 candidates stand in for a crowd."""
    trainer, predict = DenseTrainer(), {"min_score": 0, "max_candidates": 2048}
    recipe = trainer.resolve(trainer.recipe(input={"size": size}, model=model, predict=predict), data)
    detector = trainer.load(recipe, data.classes, weights_of(Network(recipe, 1, False)), Device(threads=THREADS))
    pixels, settings = read_image(data.images[0].path), recipe.suppress.but(min_score=0)
    table.alone(
        f"One frame of {size[0]} x {size[1]}, {name}",
        lambda: suppress(next(predict_images(detector, [pixels], recipe.input, recipe.predict)), settings),
    )


def main() -> None:
    table = Table(argparse.ArgumentParser(description=__doc__))
    torch.set_num_threads(THREADS)
    with tempfile.TemporaryDirectory() as scratch:
        data = drawn_shelves(Path(scratch, "drawn"), IMAGES, OBJECTS, SIZE)
        write_coco(data, coco := Path(scratch, "coco"), link=True)
        runs = zip(*[(apart(ours, data), apart(theirs, coco)) for _ in range(table.repeats)], strict=True)
        where = torch.cuda.get_device_name() if GPU else "one core"
        table.row(f"Training RetinaNet, per image: {BACKBONE}, {SIZE[0]} x {SIZE[1]}, {where}", "torchvision", *runs)
        models = {
            "the default model": {"strides": (8, 16)},
            "RetinaNet on ResNet-50": RETINANET | {"backbone": "resnet50"},
        }
        for name, model in models.items():
            for size in ((800, 600), (1200, 800)):
                frame_rate(table, name, model, size, data)


if __name__ == "__main__":
    main()
