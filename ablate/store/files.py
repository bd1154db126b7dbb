"""The formats of stored files. Each carries a version, and nothing read from one is ever run."""

import io
import json
import os
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from ..boxes.detections import Array
from ..errors import InputError

FORMAT = 1
PARTIAL = ".partial-"
Tensors = tuple[dict[str, Array], dict[str, Any]]  # arrays, and JSON values that go with them


class DamagedError(InputError):
    """A stored file that is cut short or garbled."""


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a path to write to. Readers see the old file or the whole new one, whenever the writer dies."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{PARTIAL}{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as partial:
        partial.write_bytes(content)


def write_json(path: Path, document: Mapping[str, Any]) -> None:
    write_bytes(path, encode_json(document))


def read_json(path: Path) -> dict[str, Any]:
    return decode_json(path.read_bytes(), path)


def read_tensors(path: Path) -> Tensors:
    return decode_tensors(path.read_bytes(), path)


def encode_json(document: Mapping[str, Any]) -> bytes:
    return json.dumps({"format": FORMAT, **document}, indent=1, allow_nan=False).encode()


def decode_json(content: bytes, place: object) -> dict[str, Any]:
    with _decoding(place):
        document = json.loads(content)
    _check_format(place, document.pop("format", None) if isinstance(document, dict) else None)
    return document


def encode_arrays(arrays: Mapping[str, Array]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, format=FORMAT, **arrays)
    return buffer.getvalue()


def decode_arrays(content: bytes, place: object) -> dict[str, Array]:
    with _decoding(place), np.load(io.BytesIO(content), allow_pickle=False) as archive:
        arrays = dict(archive)
    _check_format(place, int(arrays.pop("format")))
    return arrays


def encode_tensors(arrays: Mapping[str, Array], state: Mapping[str, Any] | None = None) -> bytes:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return safetensors.numpy.save(contiguous, {"ablate": json.dumps({"format": FORMAT, **(state or {})})})


def decode_tensors(content: bytes, place: object) -> Tensors:
    with _decoding(place):
        arrays = safetensors.numpy.load(content)
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])  # `load` drops the metadata
        state = json.loads(header["__metadata__"]["ablate"])
    _check_format(place, state.pop("format"))
    return arrays, state


@contextmanager
def _decoding(place: object) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile, safetensors.SafetensorError) as error:
        raise DamagedError(f"{place}: damaged ({error}). Delete it, and the next run makes it again.") from error


def _check_format(place: object, version: object) -> None:
    if version != FORMAT:
        raise InputError(
            f"{place}: written in format {version}, but this ablate reads format {FORMAT}. Upgrade ablate."
        )
