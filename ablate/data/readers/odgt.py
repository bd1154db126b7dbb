"""CrowdHuman's odgt: one JSON record per image, with each person's full, visible and head box."""

from itertools import chain
from pathlib import Path

import msgspec
import numpy as np

from ...boxes.detections import Detections
from ...errors import InputError
from ..dataset import ALL_CLASSES, Image
from .coco import NO_BOX, Box
from .labels import Labels, classes_named, corners, join_rows, labels_of, relabel
from .text import decode_json, filled_lines
from .tree import Tree, clean_name, with_suffix

IGNORE_TAG = "mask"


class _Flags(msgspec.Struct, gc=False):
    ignore: bool | int = 0


class _Person(msgspec.Struct, gc=False):
    fbox: Box
    tag: str = "person"
    vbox: Box | None = None
    hbox: Box | None = None
    extra: _Flags | None = None
    head_attr: _Flags | None = None


class _Record(msgspec.Struct):
    id: str | int = msgspec.field(name="ID")
    gtboxes: list[_Person]


def read_odgt(path: Path, tree: Tree) -> Labels:
    line_of: dict[str, int] = {}
    tags = {IGNORE_TAG: ALL_CLASSES}  # numbered as they are met
    ids, parts = [], []
    for line, text in filled_lines(path):
        record = decode_json(text.encode(), _Record, path, line)
        name = clean_name(str(record.id))
        if line_of.setdefault(name, line) != line:
            raise InputError(
                f"{path}:{line}: the image {name} is on line {line_of[name]} already. Keep one of the two."
            )
        ids.append(record.id)
        parts.append(_rows(record.gtboxes, tags))
    counts = np.array([len(part) for part in parts], np.int64)
    met = list(tags)[1:] or ["person"]
    classes = classes_named(met)

    files, split = [path] * len(ids), tree.split_of_file(path)
    paths = tree.locate(list(line_of), files)
    return Labels(
        format="crowdhuman",
        classes=classes,
        images=[
            Image(with_suffix(name, found), found, 0, 0, id=own, split=split)
            for name, found, own in zip(line_of, paths, ids, strict=True)
        ],
        files=files,
        rows=relabel(join_rows(parts), labels_of(met, classes)),
        owners=np.repeat(np.arange(len(ids)), counts),
        lines=np.repeat(np.array(list(line_of.values()), np.int64), counts),
        classes_declared=False,
    )


def _rows(people: list[_Person], tags: dict[str, int]) -> Detections:
    labels = np.array([tags.setdefault(person.tag, len(tags) - 1) for person in people], np.int32)
    flagged = np.array([bool(person.extra and person.extra.ignore) for person in people], bool)
    extras = {"ignore": flagged | (labels == ALL_CLASSES)}
    if any(person.vbox for person in people):
        extras["visible"] = corners([person.vbox or person.fbox for person in people]).astype(np.float32)
    if any(person.hbox for person in people):
        extras["head"] = corners([person.hbox or NO_BOX for person in people]).astype(np.float32)
        extras["head_ignore"] = np.array([bool(one.head_attr and one.head_attr.ignore) for one in people], bool)
    return Detections(
        corners(np.fromiter(chain.from_iterable(one.fbox for one in people), float)), None, labels, extras
    )
