"""Pascal VOC: one XML file per image, and optional lists of each split in ImageSets/Main."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat

import numpy as np

from ...boxes.detections import Detections
from ...errors import InputError
from ..dataset import Image, Problem
from .labels import Labels, classes_named, counted, labels_of
from .text import filled_lines, is_number, parse_numbers, read_bytes
from .tree import Tree, clean_name, name_parts, split_of_folder

CORNERS = ("xmin", "ymin", "xmax", "ymax")


@dataclass
class _Record:
    """The text of an element's descendants, by their path below it."""

    line: int
    fields: dict[tuple[str, ...], str] = field(default_factory=dict)


def read_voc(files: Sequence[Path], tree: Tree) -> Labels:
    names, sizes, counts, class_names, lines, difficult, boxes = [], [], [], [], [], [], []
    for file in files:
        header, objects = _parse(file)
        # People rename files, and the name inside goes stale: the XML file's own name comes first.
        stated = clean_name(header.fields.get(("filename",), ""))
        own = not stated or (tree.images.matches(file.stem)[0] and name_parts(stated)[-1:] != name_parts(file.stem))
        names.append(file.stem if own else stated)
        sizes.append(_size(header))
        counts.append(len(objects))
        for one in objects:
            if not one.fields.get(("name",)) or any(("bndbox", corner) not in one.fields for corner in CORNERS):
                raise InputError(
                    f"{file}:{one.line}: an object needs a <name>, and a <bndbox> with {', '.join(CORNERS)}."
                )
            class_names.append(one.fields["name",])
            lines.append(one.line)
            difficult.append(one.fields.get(("difficult",), "").lower() in ("1", "true"))
        boxes.append(_boxes(objects, file))

    paths = tree.locate(names, files)
    splits = _listed_splits(tree)
    images = [
        Image(Path(path).name, path, *size, split=splits.get(file.stem) or split_of_folder(tree.relative(file)))
        for file, path, size in zip(files, paths, sizes, strict=True)
    ]
    problems = [
        Problem("no_size", str(file), "It states no image size, or 0 x 0. The image's own is used.")
        for file, size in zip(files, sizes, strict=True)
        if size == (0, 0)
    ]
    if splits and (unlisted := sum(not image.split for image in images)):
        message = f"No list names {counted(unlisted, 'labelled image')}. They are divided between train and val."
        problems.append(Problem("unlisted_images", str(tree.root), message))
    classes = classes_named(class_names)
    hard = np.array(difficult, bool)
    extras = {"ignore": hard, "difficult": hard}
    return Labels(
        format="voc",
        classes=classes,
        images=images,
        files=files,
        rows=Detections(np.concatenate(boxes), None, labels_of(class_names, classes), extras),
        owners=np.repeat(np.arange(len(files)), counts),
        lines=np.array(lines, np.int64),
        classes_declared=False,
        problems=problems,
    )


def _boxes(objects: Sequence[_Record], file: Path) -> np.ndarray:
    rows = [parse_numbers([one.fields["bndbox", corner] for corner in CORNERS], file, one.line) for one in objects]
    boxes = np.array(rows, np.float64).reshape(-1, 4)
    # Pixels count from 1 and both ends are inside. Many tools write 0 at the edge all the same.
    boxes[:, :2] -= (boxes[:, :2] >= 1) & (boxes[:, 2:] > boxes[:, :2]).all(axis=1, keepdims=True)
    return boxes


def _size(header: _Record) -> tuple[int, int]:
    stated = [header.fields.get(("size", side), "") for side in ("width", "height")]
    width, height = (float(side.replace(",", ".")) if is_number(side) else 0 for side in stated)
    return (round(width), round(height)) if 1 <= width < 2**31 and 1 <= height < 2**31 else (0, 0)


def _parse(file: Path) -> tuple[_Record, list[_Record]]:
    """Expat itself, because ElementTree forgets line numbers."""
    header, objects = _Record(1), list[_Record]()
    tags: list[str] = []
    texts: list[str] = []
    parser = expat.ParserCreate()

    def start(tag: str, _attributes: object) -> None:
        if not tags and tag != "annotation":
            raise InputError(f"{file}: Pascal VOC starts with <annotation>, not <{tag}>. Export as VOC or COCO.")
        tags.append(tag)
        texts.clear()
        if tag == "object" and len(tags) == 2:
            objects.append(_Record(parser.CurrentLineNumber))

    def end(_tag: str) -> None:
        if 1 < len(tags) < 5:
            record, below = (objects[-1], tags[2:]) if tags[1] == "object" else (header, tags[1:])
            record.fields[tuple(below)] = "".join(texts).strip()
        tags.pop()
        texts.clear()

    parser.StartElementHandler, parser.EndElementHandler, parser.CharacterDataHandler = start, end, texts.append
    try:
        parser.Parse(read_bytes(file).lstrip(b" \t"), True)
    except InputError:
        raise
    except (expat.ExpatError, LookupError, ValueError) as error:
        line = parser.CurrentLineNumber
        raise InputError(f"{file}:{line}: not valid XML: {error}. Correct it, and save it as UTF-8.") from error
    return header, objects


def _listed_splits(tree: Tree) -> dict[str, str]:
    """By file stem. Later lists win: `trainval` holds `val`."""
    lists = [file for file in tree.files(".txt") if file.parent.name.lower() in ("main", "imagesets")]
    splits = {}
    for stem, split in (("trainval", "train"), ("train", "train"), ("test", "test"), ("val", "val")):
        for file in lists:
            if file.stem.lower() == stem:
                splits |= {clean_name(name).rpartition("/")[2]: split for _, name in filled_lines(file)}
    return splits
