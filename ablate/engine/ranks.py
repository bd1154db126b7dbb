"""A training on several workers. Tune reserves them all at once, so two such trainings cannot deadlock."""

import os
import pickle
import socket
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import ray
from ray import cloudpickle

from ..hardware import interface_of
from ..protocol import Device, DivergedError, Rank
from ..study.trials import Training
from .failures import WorkerLostError
from .parcel import Parcel
from .placement import Placement
from .stages import assist
from .workspace import Workspace

GRACE_SECONDS = 30  # for rank 0 to notice by itself that another rank is gone
BLAME_SECONDS = 20  # Ray takes about this long to declare a node lost

_assistants: list[Any] = []  # actors for the other ranks; they live in this worker's placement group, and die with it


def worker_device(threads: int) -> Device:
    cv2.setNumThreads(threads)
    return Device(gpu=None if ray.get_gpu_ids() else False, threads=threads)


class _Assistant:
    def prepare(self, work: Parcel[Workspace]) -> str:
        work.open_once()
        return _join_network()

    def train(self, work: Parcel[Workspace], training: bytes, threads: int, rank: Rank) -> None:
        assist(work.open_once(), pickle.loads(training), worker_device(threads), rank)


@contextmanager
def ranks_of(work: Parcel[Workspace], placement: Placement, training: Training) -> Iterator[Rank]:
    """Sets the other ranks going, and yields this one's place."""
    count = training.variant.recipe.train.workers
    if count == 1:
        yield Rank()
        return
    actor = ray.remote(_Assistant).options(num_cpus=placement.cpus, num_gpus=placement.gpus)
    try:
        _assistants.extend(actor.remote() for _ in range(count - 1 - len(_assistants)))
        nodes = ray.get([assistant.prepare.remote(work) for assistant in _assistants])  # or rank 0 might wait for ever
        with _meeting_place(one_node=set(nodes) == {_join_network()}) as (rendezvous, listener):
            task = cloudpickle.dumps(training)
            running = [
                assistant.train.remote(
                    work, task, placement.threads, Rank(index=at, count=count, rendezvous=rendezvous)
                )
                for at, assistant in enumerate(_assistants, 1)
            ]
            with _watching(running):
                yield Rank(count=count, rendezvous=rendezvous, listener=listener)
    except BaseException as error:
        while _assistants:
            ray.kill(_assistants.pop())
        if isinstance(error, ray.exceptions.RayTaskError):
            raise error.cause from error
        if isinstance(error, ray.exceptions.RayError):
            raise WorkerLostError("another worker of this training died") from error
        raise


def _join_network() -> str:
    """Has gloo use the address that Ray uses. Returns this node's id."""
    address = ray.util.get_node_ip_address()
    if interface := interface_of(address):
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        if address.startswith("127."):  # elsewhere NCCL knows better which network is fastest
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    return ray.get_runtime_context().get_node_id()


@contextmanager
def _meeting_place(*, one_node: bool) -> Iterator[tuple[str, int | None]]:
    if one_node:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder, "rendezvous").as_uri(), None
        return
    address = ray.util.get_node_ip_address()
    with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)  # a trainer may bind the port again itself
        listener.bind((address, 0))
        yield f"tcp://{f'[{address}]' if ':' in address else address}:{listener.getsockname()[1]}", listener.fileno()


@contextmanager
def _watching(running: list[Any]) -> Iterator[None]:
    """Rank 0 sees only a broken connection when another rank fails, or nothing at all. This finds the real cause."""
    returned = threading.Event()

    def watch() -> None:
        try:
            ray.get(running)
        except ray.exceptions.RayError:
            if not returned.wait(GRACE_SECONDS):
                os._exit(1)  # it waits for that rank in native code; Tune starts the training again

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except DivergedError:
        raise
    except Exception as own:
        returned.set()
        if _is_broken_link(own):
            ray.wait(running, timeout=BLAME_SECONDS)
            ray.get(ray.wait(running, num_returns=len(running), timeout=0)[0])
            raise WorkerLostError("the link to another worker of this training broke") from own
        raise
    finally:
        returned.set()
    ray.get(running)


def _is_broken_link(error: Exception) -> bool:
    text = f"{type(error).__name__} {error}".lower()
    return any(sign in text for sign in ("gloo", "nccl", "distnetworkerror", "diststoreerror", "distbackenderror"))
