"""CrowdHuman's odgt: one JSON record per image, with each person's full, visible and head box."""

from pathlib import Path

import msgspec
import numpy as np

from ...boxes.detections import Detections
from ...errors import InputError
from ..dataset import ALL_CLASSES, Image
from .coco import NO_BOX, Box
from .labels import Labels, classes_named, corners, labels_of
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
    records = []
    for line, text in filled_lines(path):
        records.append(decode_json(text.encode(), _Record, path, line))
        name = clean_name(str(records[-1].id))
        if line_of.setdefault(name, line) != line:
            raise InputError(
                f"{path}:{line}: the image {name} is on line {line_of[name]} already. Keep one of the two."
            )
    people = [person for record in records for person in record.gtboxes]
    counts = np.array([len(record.gtboxes) for record in records], np.int64)

    regions = np.array([person.tag == IGNORE_TAG for person in people], bool)
    tags = [person.tag for person in people if person.tag != IGNORE_TAG]
    classes = classes_named(tags or ["person"])
    labels = np.full(len(people), ALL_CLASSES)
    labels[~regions] = labels_of(tags, classes)
    extras = {"ignore": regions | np.array([bool(one.extra and one.extra.ignore) for one in people], bool)}
    if any(person.vbox for person in people):
        extras["visible"] = corners([person.vbox or person.fbox for person in people]).astype(np.float32)
    if any(person.hbox for person in people):
        extras["head"] = corners([person.hbox or NO_BOX for person in people]).astype(np.float32)
        extras["head_ignore"] = np.array([bool(one.head_attr and one.head_attr.ignore) for one in people], bool)

    files, split = [path] * len(records), tree.split_of_file(path)
    paths = tree.locate(list(line_of), files)
    return Labels(
        format="crowdhuman",
        classes=classes,
        images=[
            Image(with_suffix(name, found), found, 0, 0, id=record.id, split=split)
            for name, found, record in zip(line_of, paths, records, strict=True)
        ],
        files=files,
        rows=Detections(corners([person.fbox for person in people]), None, labels, extras),
        owners=np.repeat(np.arange(len(records)), counts),
        lines=np.repeat(np.array(list(line_of.values()), np.int64), counts),
        classes_declared=False,
    )
