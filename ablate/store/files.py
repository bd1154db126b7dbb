"""Atomic, versioned files under one folder. Nothing read from them is ever run."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from filelock import FileLock

from ..boxes.detections import Array
from ..errors import InputError

FORMAT = 1


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a path to write to. Readers see the old file or the whole new one, whenever the writer dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, document: Mapping[str, Any]) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps({"format": FORMAT, **document}, indent=1, allow_nan=False), "utf-8")


def read_json(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path}: damaged ({error}). Delete it, and the next run makes it again.") from error
    _check_format(path, document.pop("format", None) if isinstance(document, dict) else None)
    return document


def write_tensors(path: Path, arrays: Mapping[str, Array], state: Mapping[str, Any] | None = None) -> None:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    with atomic(path) as partial:
        header = {"ablate": json.dumps({"format": FORMAT, **(state or {})})}
        partial.write_bytes(safetensors.numpy.save(contiguous, header))


def read_tensors(path: Path) -> tuple[dict[str, Array], dict[str, Any]]:
    with safetensors.safe_open(path, "numpy") as file:
        state = json.loads(file.metadata()["ablate"])
        _check_format(path, state.pop("format"))
        return {name: file.get_tensor(name) for name in file.keys()}, state  # noqa: SIM118 (not a dict)


def _check_format(path: Path, version: object) -> None:
    if version != FORMAT:
        raise InputError(f"{path}: written in format {version}, but this ablate reads format {FORMAT}. Upgrade ablate.")


@dataclass(frozen=True)
class Store:
    """Stage outputs by name. A name is a relative path, so the folder can be moved."""

    root: Path

    def has(self, name: str) -> bool:
        return (self.root / name).exists()

    def get(self, name: str) -> dict[str, Any] | None:
        try:
            return read_json(self.root / name)
        except FileNotFoundError:
            return None

    def put(self, name: str, document: Mapping[str, Any]) -> None:
        write_json(self.root / name, document)

    def get_arrays(self, name: str) -> dict[str, Array]:
        with np.load(self.root / name, allow_pickle=False) as archive:
            arrays = dict(archive)
        _check_format(self.root / name, int(arrays.pop("format")))
        return arrays

    def put_arrays(self, name: str, arrays: Mapping[str, Array]) -> None:
        with atomic(self.root / name) as partial:
            np.savez(partial, allow_pickle=False, format=FORMAT, **arrays)

    def lock(self, name: str) -> FileLock:
        """Held by one process at a time, and freed by the system when that process dies."""
        path = self.root / f"{name}.lock"
        path.parent.mkdir(parents=True, exist_ok=True)
        return FileLock(path)
