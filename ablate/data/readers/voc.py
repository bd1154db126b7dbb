"""Pascal VOC: one XML file per image, and optional lists of each split in ImageSets/Main."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import repeat
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from ...boxes.detections import Array, Detections
from ...errors import InputError
from ..dataset import Image, Problem
from .labels import Labels, classes_named, counted, labels_of
from .text import filled_lines, is_number, parse_numbers, read_bytes
from .tree import Tree, clean_name, name_parts, split_of_folder

CORNERS = ("xmin", "ymin", "xmax", "ymax")
_OBJECT = re.compile(rb"<object(?=[\s>/])")
_COMMENT = re.compile(rb"<!--.*?-->", re.DOTALL)
# An object as labelling tools write it. Matching this is several times faster than building its elements.
_USUAL_OBJECT = re.compile(
    rb"<object>\s*+<name>([\w.-][\w .-]*+)</name>\s*+"
    rb"(?:<pose>\w*+</pose>\s*+)?(?:<truncated>\d</truncated>\s*+)?(?:<difficult>([01])</difficult>\s*+)?"
    rb"(?:<occluded>\d</occluded>\s*+)?<bndbox>\s*+<xmin>([\d.-]++)</xmin>\s*+<ymin>([\d.-]++)</ymin>\s*+"
    rb"<xmax>([\d.-]++)</xmax>\s*+<ymax>([\d.-]++)</ymax>\s*+</bndbox>\s*+</object>"
)


class _Objects(NamedTuple):
    names: list[str]
    difficult: list[bool]
    corners: Array  # [N, 4] as written


def read_voc(files: Sequence[Path], tree: Tree) -> Labels:
    names, sizes, lines, boxes, codes = [], [], [], [], []
    met: dict[str, int] = {}  # class names, numbered as they are met
    difficult: list[bool] = []
    for file in files:
        root, objects, own_lines = _parse(file)
        # People rename files, and the name inside goes stale: the XML file's own name comes first.
        stated = clean_name(root.findtext("filename", ""))
        own = not stated or (tree.images.matches(file.stem)[0] and name_parts(stated)[-1:] != name_parts(file.stem))
        names.append(file.stem if own else stated)
        sizes.append(_size(root))
        codes += [met.setdefault(name, len(met)) for name in objects.names]
        difficult += objects.difficult
        boxes.append(objects.corners)
        lines.append(own_lines)

    paths = tree.locate(names, files)
    splits = _listed_splits(tree)
    listed = [splits.get(name_parts(file.stem)[-1]) if splits else None for file in files]
    images = [
        Image(Path(path).name, path, *size, split=split or split_of_folder(tree.relative(file)))
        for file, path, size, split in zip(files, paths, sizes, listed, strict=True)
    ]
    problems = [
        Problem("no_size", str(file), "It states no image size, or 0 x 0. The image's own is used.")
        for file, size in zip(files, sizes, strict=True)
        if size == (0, 0)
    ]
    if splits and (unlisted := sum(not image.split for image in images)):
        message = f"No list names {counted(unlisted, 'labelled image')}. They are divided between train and val."
        problems.append(Problem("unlisted_images", str(tree.root), message))
    classes = classes_named(met)
    hard = np.array(difficult, bool)
    return Labels(
        format="voc",
        classes=classes,
        images=images,
        files=files,
        rows=Detections(
            _from_pixel_indices(np.concatenate(boxes)),
            None,
            labels_of(met, classes)[codes],
            {"ignore": hard, "difficult": hard},
        ),
        owners=np.repeat(np.arange(len(files)), [len(own) for own in lines]),
        lines=np.concatenate(lines),
        classes_declared=False,
        problems=problems,
    )


def _from_pixel_indices(boxes: Array) -> Array:
    """Pixels count from 1 and both ends are inside. Many tools write 0 at the edge all the same."""
    boxes[:, :2] -= (boxes[:, :2] >= 1) & (boxes[:, 2:] > boxes[:, :2]).all(axis=1, keepdims=True)
    return boxes


def _size(root: ElementTree.Element) -> tuple[int, int]:
    stated = [root.findtext(f"size/{side}", "") for side in ("width", "height")]
    width, height = (float(side.replace(",", ".")) if is_number(side) else 0 for side in stated)
    return (round(width), round(height)) if 1 <= width < 2**31 and 1 <= height < 2**31 else (0, 0)


def _parse(file: Path) -> tuple[ElementTree.Element, _Objects, Array]:
    """The document, its objects, and the line of each."""
    content = read_bytes(file)
    # ElementTree forgets lines, so they are counted in the text.
    plain = b"!" not in content or b"<!" not in content  # the search for a single byte is far quicker
    text = content if plain else _COMMENT.sub(lambda comment: b"\n" * comment[0].count(b"\n"), content)
    pieces = _OBJECT.split(text)[:-1]
    lines = np.fromiter(map(bytes.count, pieces, repeat(b"\n")), np.int64, len(pieces)).cumsum() + 1
    parts = _USUAL_OBJECT.split(content)  # the text between objects, each time followed by an object's six values
    if len(parts) == 7 * len(lines) + 1 and plain:
        with suppress(ValueError):  # the full parse says what is wrong, and where
            corners = np.array([np.fromiter(map(float, parts[start::7]), float) for start in (3, 4, 5, 6)]).T
            if np.isfinite(corners).all():
                objects = _Objects(
                    list(map(bytes.decode, parts[1::7])), [flag == b"1" for flag in parts[2::7]], corners
                )
                return _document(b"".join(parts[::7]), file), objects, lines
    root = _document(content, file)
    elements = list(root.iter("object"))
    lines = lines if len(lines) == len(elements) else np.ones(len(elements), np.int64)
    return root, _objects(elements, file, lines), lines


def _document(content: bytes, file: Path) -> ElementTree.Element:
    try:
        root = ElementTree.fromstring(content.lstrip())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        line = getattr(error, "position", [1])[0]
        raise InputError(f"{file}:{line}: not valid XML: {error}. Correct it, and save it as UTF-8.") from error
    if root.tag != "annotation":
        raise InputError(f"{file}: Pascal VOC starts with <annotation>, not <{root.tag}>. Export as VOC or COCO.")
    return root


def _objects(elements: Sequence[ElementTree.Element], file: Path, lines: Array) -> _Objects:
    """Only an object's own box counts: its parts have boxes too."""
    names, corners = [element.findtext("name", "").strip() for element in elements], []
    for element, name, line in zip(elements, names, lines.tolist(), strict=True):
        box = element.find("bndbox")
        texts = [""] if box is None else [box.findtext(corner, "") for corner in CORNERS]
        if not name or not all(texts):
            raise InputError(f"{file}:{line}: an object needs a <name>, and a <bndbox> with {', '.join(CORNERS)}.")
        corners.append(parse_numbers(texts, file, line))
    difficult = [element.findtext("difficult", "").strip().lower() in ("1", "true") for element in elements]
    return _Objects(names, difficult, np.array(corners, np.float64).reshape(-1, 4))


def _listed_splits(tree: Tree) -> dict[str, str]:
    """By file stem, as `name_parts` spells it. Later lists win: `trainval` holds `val`."""
    lists = [file for file in tree.files(".txt") if file.parent.name.lower() in ("main", "imagesets")]
    splits: dict[str, str] = {}
    for stem in ("trainval", "train", "training", "test", "testing", "val", "valid", "validation"):
        for file in lists:
            if file.stem.lower() == stem:
                names = (name_parts(name)[-1].removesuffix(".xml") for _, name in filled_lines(file))
                splits |= dict.fromkeys(names, split_of_folder(f"{stem}/"))
    return splits
