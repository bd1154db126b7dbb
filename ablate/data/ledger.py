"""What a model knows of its data, image by image and by content: the split, the camera, and which labels it had."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..boxes.detections import Array, DetectionSet
from .dataset import Dataset, Image
from .facts import digest_of, inspect_images
from .frames import frame_file, video_and_frame
from .readers.labels import class_key

HELD_OUT = ("val", "test")
STEPS_PER_PIXEL = 10  # coarse enough that converting labels to another format corrects nothing


class Entry(NamedTuple):
    digest: str
    split: str  # empty where the image was left out
    camera: str
    labels: str  # their key; empty for an image that is remembered, but is not in the model's sources
    source: int  # an index into those sources, or -1
    thumbnail: bytes


@dataclass(frozen=True)
class Ledger:
    entries: tuple[Entry, ...]

    @cached_property
    def by_digest(self) -> dict[str, Entry]:
        """Of an image that lies in several splits, the copy that was trained on."""
        return {entry.digest: entry for entry in sorted(self.entries, key=lambda entry: entry.split == "train")}

    @cached_property
    def splits(self) -> dict[str, str]:
        return {digest: entry.split for digest, entry in self.by_digest.items() if entry.split}

    @cached_property
    def labelled(self) -> set[tuple[str, str]]:
        return {(entry.digest, entry.labels) for entry in self.entries}

    def among(self, *splits: str) -> list[Entry]:
        return [entry for entry in self.by_digest.values() if entry.split in splits]

    def thumbnails(self, *splits: str) -> list[bytes]:
        return [entry.thumbnail for entry in self.among(*splits)]

    def marks(self, data: Dataset, *splits: str) -> Array:
        """[images] those that it has in one of these splits."""
        return np.array([self.splits.get(image.digest) in splits for image in data.images], bool)

    def after(self, earlier: "Ledger") -> "Ledger":
        """Remembers the side of the images that have gone, in case they or their like come back."""
        gone = [entry for entry in earlier.among("train", *HELD_OUT) if entry.digest not in self.by_digest]
        return Ledger(self.entries + tuple(entry._replace(labels="", source=-1) for entry in gone))


def ledger_of(data: Dataset, sources: Sequence[int]) -> Ledger:
    rows = zip(data.images, label_keys(data), sources, thumbnails_of(data.images), strict=True)
    return Ledger(tuple(Entry(i.digest, i.split, i.camera, labels, source, seen) for i, labels, source, seen in rows))


def thumbnails_of(images: Sequence[Image]) -> list[bytes]:
    """Of a video's frames too, which unpacks the video."""
    paths = [str(frame_file(*frame)) if (frame := video_and_frame(image.path)) else image.path for image in images]
    return [facts.thumbnail for facts in inspect_images(paths)]


def label_keys(data: Dataset) -> list[str]:
    """[images] the same for the same labels, whatever their order, their format or the other sources read with them."""
    flat = data.truth.flat
    names = np.array([_number(class_key(category.name).encode(errors="replace")) for category in data.classes] + [0])
    columns = [names[flat.labels], flat.extras["ignore"], *_steps(flat.boxes).T]
    columns += [*_steps(flat.extras.get("visible", flat.boxes)).T]
    if "keypoints" in flat.extras:
        columns += [*_steps(flat.extras["keypoints"]).reshape(len(flat), -1).T]
    keys = _summed(data.truth, columns, np.array([_number(mask) for mask in flat.extras.get("mask", ())], np.int64))
    if data.heads is not None:
        heads = data.heads.flat
        keys += _summed(data.heads, [heads.extras["ignore"], *_steps(heads.boxes).T])
    return [f"{key:016x}" for key in keys.tolist()]


def _steps(pixels: Array) -> Array:
    return np.rint(pixels * STEPS_PER_PIXEL).astype(np.int64)


def _number(content: bytes) -> int:
    return int(digest_of(content)[:15], 16) if content else 0


def _summed(boxes: DetectionSet, columns: Sequence[Array], first: Array | None = None) -> Array:
    """[images] uint64: the sum of a hash of each row. A column of zeros, as for "not labelled", changes nothing."""
    rows = first.astype(np.uint64) if first is not None and len(first) else np.zeros(len(boxes.flat), np.uint64)
    for place, column in enumerate(columns):
        rows += column.astype(np.uint64) * np.uint64(2 * _number(b"%d" % place) + 1)
    for _ in range(2):
        rows = (rows ^ (rows >> np.uint64(31))) * np.uint64(0x9E3779B97F4A7C15)
    sums = np.zeros(len(boxes), np.uint64)
    np.add.at(sums, boxes.image_of_row, rows)
    return sums
