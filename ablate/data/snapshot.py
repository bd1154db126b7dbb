"""A data set's labels, splits and groups, frozen in one file. The images stay where they are."""

import json
from pathlib import Path

import msgspec
import numpy as np

from ..boxes.detections import DetectionSet
from .dataset import Category, Dataset, Image
from .readers.labels import objects_array

SUFFIX = ".snapshot.npz"
_MASKS = "truth.extras.mask"


def is_snapshot(path: object) -> bool:
    return str(path).endswith(SUFFIX)


def write_snapshot(data: Dataset, path: Path) -> None:
    arrays = {f"truth.{name}": rows for name, rows in data.truth.to_arrays().items()} | {"labelled": data.labelled}
    if data.heads is not None and data.heads_labelled is not None:
        arrays |= {f"heads.{name}": rows for name, rows in data.heads.to_arrays().items()}
        arrays["heads_labelled"] = data.heads_labelled
    masks = [counts.decode() for counts in arrays.pop(_MASKS)] if _MASKS in arrays else None
    text = json.dumps(msgspec.to_builtins([data.format, data.classes, data.images, masks]))
    np.savez(path, allow_pickle=False, text=np.frombuffer(text.encode(), np.uint8), **arrays)


def read_snapshot(path: Path) -> Dataset:
    with np.load(path, allow_pickle=False) as archive:
        arrays = dict(archive)
    kind, classes, images, masks = json.loads(arrays["text"].tobytes())
    if masks is not None:
        arrays[_MASKS] = objects_array([counts.encode() for counts in masks])

    def boxes(prefix: str) -> DetectionSet:
        own = {name.removeprefix(prefix): rows for name, rows in arrays.items() if name.startswith(prefix)}
        return DetectionSet.from_arrays(own)

    return Dataset(
        kind,
        msgspec.convert(classes, tuple[Category, ...]),
        msgspec.convert(images, tuple[Image, ...]),
        boxes("truth."),
        arrays["labelled"],
        boxes("heads.") if "heads_labelled" in arrays else None,
        arrays.get("heads_labelled"),
    )
