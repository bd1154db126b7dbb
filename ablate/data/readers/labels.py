"""What every reader returns: the labels as the files state them, before the images are looked at."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ...boxes.detections import Array, Detections
from ..dataset import ALL_CLASSES, Category, Image, Problem

CLIP = "clip "  # starts the group of a video's frames, which are listed in the order of time


@dataclass(eq=False, kw_only=True)
class Labels:
    """`rows` may have the extras of `Dataset.truth`, with these differences.

    `area` is NaN where not stated. `mask` holds None, a list of [points, 2] polygons, or a COCO RLE dict. `head`
    [N, 4] xyxy (NaN for none) comes with `head_ignore`.
    """

    format: str
    classes: tuple[Category, ...]
    images: list[Image]  # with the size that the labels state, or 0 x 0
    files: Sequence[Path]  # [images] the label file of each
    rows: Detections
    owners: Array  # [N] each row's image
    lines: Array  # [N] each row's line in its file
    relative: bool = False  # coordinates are shares of the image's width and height
    classes_declared: bool = True  # False where any name typed beside a box makes a class
    labelled: bool = True  # False for a bare list of images
    scored: bool = False  # the rows are detections
    problems: list[Problem] = field(default_factory=list)


def corners(xywh: ArrayLike) -> Array:
    """[N, 4] x, y, width, height to xyxy."""
    boxes = np.array(xywh, np.float64).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    return boxes


def in_shares(boxes: Array) -> bool:
    """Whether coordinates that should be pixels are plainly shares of the image's size."""
    return bool(len(boxes) and boxes.max() < 1.5 and (boxes != np.round(boxes)).any())


def objects_array(items: Sequence[object]) -> Array:
    """[N] object, whatever the items' own shapes."""
    return np.fromiter(items, object, len(items))


def class_key(name: str) -> str:
    """What spellings of one class share. Case counts only in a single letter, as when the objects are characters."""
    plain = " ".join(unicodedata.normalize("NFKC", name).split())
    return plain.casefold().removesuffix(".") if len(plain) > 1 else plain


def classes_named(names: Iterable[str]) -> tuple[Category, ...]:
    """Sorted. Names that are all whole numbers are the user's ids as well; other classes count from 1."""
    spellings = sorted({name.strip() for name in names}, key=lambda name: (name != class_key(name), len(name), name))
    distinct = sorted({class_key(name): name for name in reversed(spellings)}.values())
    if all(name.isdecimal() and len(name) < 10 and name == str(int(name)) for name in distinct):
        return tuple(Category(int(name), name) for name in sorted(distinct, key=int))
    return tuple(Category(number, name) for number, name in enumerate(distinct, 1))


def labels_of(names: Iterable[str], classes: Sequence[Category]) -> Array:
    index = {class_key(category.name): label for label, category in enumerate(classes)}
    return np.array([index[class_key(name)] for name in names], np.int32)


def relabel(rows: Detections, table: Sequence[int] | Array) -> Detections:
    """`table[label]` for each row. Regions that hold for all classes stay so."""
    return rows.but(labels=np.append(np.asarray(table, np.int32), ALL_CLASSES)[rows.labels])


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith(("x", "s")) else "s")


def some(names: Sequence[object], shown: int = 3) -> str:
    """The first few, for a message."""
    return ", ".join(map(str, names[:shown])) + (f" and {len(names) - shown:,} more" if len(names) > shown else "")


def join_rows(parts: Sequence[Detections]) -> Detections:
    """Keeps every extra. A part that lacks one gets the value that means "not labelled"."""
    if len(parts) == 1:
        return parts[0]
    samples = [(name, rows) for part in parts for name, rows in part.extras.items()]
    widest = dict(sorted(samples, key=lambda sample: sample[1].shape[1:]))
    return Detections.concatenate(
        [
            Detections(
                part.boxes, part.scores, part.labels, {name: _extra(part, name, widest[name]) for name in widest}
            )
            for part in parts
        ]
    )


def _extra(part: Detections, name: str, like: Array) -> Array:
    own = part.extras.get(name)
    if own is not None:
        return (
            own if own.shape[1:] == like.shape[1:] else np.pad(own, [(0, 0), (0, like.shape[1] - own.shape[1]), (0, 0)])
        )
    if name == "visible":
        return part.boxes
    blank = {"mask": b"", "track": -1, "visibility": 1, "area": np.nan, "head": np.nan, "ellipse": np.nan}.get(name, 0)
    return np.full((len(part), *like.shape[1:]), blank, like.dtype)
