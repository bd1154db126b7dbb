"""What runs inside Ray's workers. They are reused, so what is costly to set up is kept between trainings."""

import pickle
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import cv2
import ray
from ray import cloudpickle, tune

from ..protocol import Device, Rank
from ..study.trainers import search_folder
from ..study.trials import Training
from .placement import Placement
from .stages import assist, complete
from .workspace import Workspace

T = TypeVar("T")

_unpacked: dict[str, Any] = {}
_assistants: list[Any] = []  # actors for the other ranks; they live in this worker's placement group, and die with it


@dataclass(frozen=True)
class Parcel(Generic[T]):
    """A value for workers. It may hold the user's classes, so it is opened once their folder is on the path."""

    folder: Path
    reference: Any  # to the pickled value, in Ray's object store

    @classmethod
    def of(cls, value: T, folder: Path) -> Self:
        return cls(folder, ray.put(cloudpickle.dumps(value)))

    def open(self) -> T:
        search_folder(self.folder)
        return pickle.loads(ray.get(self.reference))

    def open_once(self) -> T:
        name = self.reference.hex()
        if name not in _unpacked:
            _unpacked.clear()
            _unpacked[name] = self.open()
        return _unpacked[name]


def worker_device(threads: int) -> Device:
    cv2.setNumThreads(threads)
    return Device(gpu=None if ray.get_gpu_ids() else False, threads=threads)


def trainable(config: dict[str, Any], work: Parcel[Workspace], placement: Placement) -> None:
    workspace = work.open_once()
    training, trials = pickle.loads(config["task"])
    ranks = partial(_ranks, work, placement)
    complete(workspace, training, trials, worker_device(placement.threads), ranks, tune.report)


def call_with(
    function: Callable[..., T], work: Parcel[Workspace], arguments: Parcel[tuple[Any, ...]], threads: int
) -> T:
    return function(work.open_once(), worker_device(threads), *arguments.open())


class _Assistant:
    def prepare(self, work: Parcel[Workspace]) -> None:
        work.open_once()

    def train(self, work: Parcel[Workspace], task: bytes, threads: int, rank: Rank) -> None:
        assist(work.open_once(), pickle.loads(task), worker_device(threads), rank)


@contextmanager
def _ranks(work: Parcel[Workspace], placement: Placement, training: Training) -> Iterator[Rank]:
    """Sets the other ranks going, and yields this one's place."""
    count = training.variant.recipe.train.workers
    if count == 1:
        yield Rank()
        return
    rendezvous = Path(training.folder.store.address, training.folder.name) / f".partial-{uuid.uuid4().hex}"
    ranks = [Rank(index=index, count=count, rendezvous=f"file://{rendezvous}") for index in range(count)]
    actor = ray.remote(_Assistant).options(num_cpus=placement.cpus, num_gpus=placement.gpus)
    try:
        _assistants.extend(actor.remote() for _ in range(count - 1 - len(_assistants)))
        ray.get([assistant.prepare.remote(work) for assistant in _assistants])  # or rank 0 might wait for ever
        running = [
            assistant.train.remote(work, cloudpickle.dumps(training), placement.threads, rank)
            for assistant, rank in zip(_assistants, ranks[1:], strict=True)
        ]
        yield ranks[0]
        ray.get(running)
    except BaseException:
        while _assistants:
            ray.kill(_assistants.pop())
        raise
    finally:
        rendezvous.unlink(missing_ok=True)
