"""Before any training, each node shows that it has the code, reads the data and shares the results."""

import importlib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType

from ..data.pixels import read_image
from ..data.remote import check_access
from ..errors import InputError
from ..privacy import describe
from ..store.medium import Medium
from ..study.trainers import load_trainer
from .nodes import Node, answers_of
from .parcel import Code
from .workspace import Workspace


@dataclass(frozen=True)
class _Probe:
    code: Code
    trainers: dict[str, list[str]]  # the modules of each
    images: list[str]
    medium: Medium  # not the store, which would wait for a missing mount
    name: str


def check_nodes(
    ray: ModuleType, nodes: list[Node], work: Workspace, code: Code, trainers: dict[str, list[str]]
) -> None:
    sets = [*work.splits.trained.values(), *work.splits.scored.values()]
    by_camera = {(index, image.camera): image.path for index, data in enumerate(sets) for image in data.images}
    images = list(dict.fromkeys([*(data.images[0].path for data in sets), *by_camera.values()]))
    probe = _Probe(code, trainers, images, work.store.medium, f"probes/{uuid.uuid4().hex}")
    work.store.write(f"{probe.name}/driver", b"")
    try:
        answers_of(ray, nodes, _probe, probe)
    finally:
        for name in work.store.listing(probe.name):
            work.store.remove(name)


def _probe(probe: _Probe) -> None:
    probe.code.adopt()
    for name, modules in probe.trainers.items():
        with _explained(f'import the trainer "{name}"', "Install what it needs on that node."):
            load_trainer(name)
            for module in modules:
                importlib.import_module(module)
    with _explained("read the data", "Put the data in S3, or on a path that every node mounts."):
        for path in probe.images:
            check_access(path)
            read_image(path)
    with _explained("write the results", "Put them in S3, or on a path that every node mounts and may write to."):
        if not probe.medium.has(f"{probe.name}/driver"):
            raise FileNotFoundError(f"its {probe.medium.address} is not the one that the driver sees.")
        probe.medium.write(f"{probe.name}/{uuid.uuid4().hex}", b"")


@contextmanager
def _explained(task: str, fix: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise InputError(f"it cannot {task}. {describe(error).rstrip('.')}. {fix}") from None
