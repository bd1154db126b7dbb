"""Pascal VOC: one XML file per image, and optional lists of each split in ImageSets/Main."""

import re
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from ...boxes.detections import Array, Detections
from ...errors import InputError
from ..dataset import Image, Problem
from .labels import Labels, classes_named, counted, labels_of
from .text import filled_lines, is_number, parse_numbers, read_bytes, refuse_rows
from .tree import Tree, clean_name, name_parts, split_of_folder

CORNERS = ("xmin", "ymin", "xmax", "ymax")
_OBJECT = re.compile(rb"<object(?=[\s>/])")
_COMMENT = re.compile(rb"<!--.*?-->", re.DOTALL)
_NO_BOX = ElementTree.Element("bndbox")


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
        kinds = [one.findtext("name", "").strip() for one in objects]
        refuse_rows(
            np.array([not kind for kind in kinds]), file, own_lines, "an object needs a <name>. Give its class."
        )
        codes += [met.setdefault(kind, len(met)) for kind in kinds]
        difficult += [one.findtext("difficult", "").strip() in ("1", "true", "True") for one in objects]
        boxes.append(_boxes(objects, file, own_lines))
        lines.append(own_lines)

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
    classes = classes_named(met)
    hard = np.array(difficult, bool)
    return Labels(
        format="voc",
        classes=classes,
        images=images,
        files=files,
        rows=Detections(
            np.concatenate(boxes), None, labels_of(met, classes)[codes], {"ignore": hard, "difficult": hard}
        ),
        owners=np.repeat(np.arange(len(files)), [len(own) for own in lines]),
        lines=np.concatenate(lines),
        classes_declared=False,
        problems=problems,
    )


def _boxes(objects: Sequence[ElementTree.Element], file: Path, lines: Array) -> Array:
    """Only an object's own box counts: its parts have boxes too."""
    elements = [next(iter(one.findall("bndbox")), _NO_BOX) for one in objects]
    texts = [element.findtext(corner, "") for element in elements for corner in CORNERS]
    try:
        boxes = np.fromiter(map(float, texts), np.float64, len(texts)).reshape(-1, 4)
    except ValueError:
        boxes = np.full((len(objects), 4), np.nan)
    for row in np.flatnonzero(~np.isfinite(boxes).all(axis=1)):
        if not all(own := texts[4 * row : 4 * row + 4]):
            raise InputError(f"{file}:{lines[row]}: an object needs a <bndbox> with {', '.join(CORNERS)}.")
        boxes[row] = parse_numbers(own, file, lines[row])
    # Pixels count from 1 and both ends are inside. Many tools write 0 at the edge all the same.
    boxes[:, :2] -= (boxes[:, :2] >= 1) & (boxes[:, 2:] > boxes[:, :2]).all(axis=1, keepdims=True)
    return boxes.astype(np.float32)


def _size(root: ElementTree.Element) -> tuple[int, int]:
    stated = [root.findtext(f"size/{side}", "") for side in ("width", "height")]
    width, height = (float(side.replace(",", ".")) if is_number(side) else 0 for side in stated)
    return (round(width), round(height)) if 1 <= width < 2**31 and 1 <= height < 2**31 else (0, 0)


def _parse(file: Path) -> tuple[ElementTree.Element, list[ElementTree.Element], Array]:
    """The document, its objects, and the line of each."""
    content = read_bytes(file)
    try:
        root = ElementTree.fromstring(content.lstrip())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        line = getattr(error, "position", [1])[0]
        raise InputError(f"{file}:{line}: not valid XML: {error}. Correct it, and save it as UTF-8.") from error
    if root.tag != "annotation":
        raise InputError(f"{file}: Pascal VOC starts with <annotation>, not <{root.tag}>. Export as VOC or COCO.")
    objects = list(root.iter("object"))
    # ElementTree forgets lines, so they are counted in the text.
    pieces = _OBJECT.split(_COMMENT.sub(lambda comment: b"\n" * comment[0].count(b"\n"), content))[:-1]
    lines = np.fromiter(accumulate(piece.count(b"\n") for piece in pieces), np.int64) + 1
    return root, objects, lines if len(lines) == len(objects) else np.ones(len(objects), np.int64)


def _listed_splits(tree: Tree) -> dict[str, str]:
    """By file stem. Later lists win: `trainval` holds `val`."""
    lists = [file for file in tree.files(".txt") if file.parent.name.lower() in ("main", "imagesets")]
    splits: dict[str, str] = {}
    for stem, split in (("trainval", "train"), ("train", "train"), ("test", "test"), ("val", "val")):
        for file in lists:
            if file.stem.lower() == stem:
                splits |= {clean_name(name).rpartition("/")[2]: split for _, name in filled_lines(file)}
    return splits
