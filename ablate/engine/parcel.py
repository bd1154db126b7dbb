"""How values reach workers, and how workers make sure that they run the driver's code."""

import pickle
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

import ray
from ray import cloudpickle

from ..errors import InputError
from ..store.code import source_digests
from ..study.trainers import search_folder
from .nodes import some

T = TypeVar("T")

_unpacked: dict[str, Any] = {}


@dataclass(frozen=True)
class Code:
    folder: Path  # the user's modules; relative inside a job
    sources: tuple[tuple[str, str], ...] = ()  # a digest for each module that decides a result

    def adopt(self) -> None:
        if differing := _differing(self):
            listed = some(differing, ", ")
            raise InputError(
                f"this node's copy of {listed} is missing, or differs from the driver's. Install the same code on "
                "every node, or use `ablate submit`, which ships it."
            )


@cache  # a worker keeps the modules that it first imported, whatever happens to the files later
def _differing(code: Code) -> list[str]:
    search_folder(code.folder.absolute())
    here = source_digests(module for module, _ in code.sources)
    return [module for module, expected in code.sources if here.get(module) != expected]


@dataclass(frozen=True)
class Parcel(Generic[T]):
    """A value for workers. It may hold the user's classes, so it is opened once their folder is on the path."""

    code: Code
    reference: Any  # to the pickled value, in Ray's object store

    @classmethod
    def of(cls, value: T, code: Code) -> Self:
        return cls(code, ray.put(cloudpickle.dumps(value)))

    def open(self) -> T:
        self.code.adopt()
        return pickle.loads(ray.get(self.reference))

    def open_once(self) -> T:
        name = self.reference.hex()
        if name not in _unpacked:
            _unpacked.clear()
            _unpacked[name] = self.open()
        return _unpacked[name]
