"""WIDER FACE and FDDB. Both list an image's name, then a count, then that many rows of numbers."""

from dataclasses import dataclass
from itertools import compress
from pathlib import Path

import numpy as np

from ...boxes.detections import Array, Detections
from ...errors import InputError
from ..dataset import Category, Image
from .labels import Labels, corners
from .text import is_number, parse_rows, read_text
from .tree import Tree, clean_name, name_parts, with_suffix

FACE = (Category(1, "face"),)
# How such a file starts, after any title: a name, a count, and a row of at least four numbers.
BLOCK_START = rb"\A(?:[^\r\n]{0,300}[\r\n]+\s*){1,6}\d+[ \t]*[\r\n]+\s*(?:-?\d[\d.,]*[ \t]+){3}-?\d"
INVALID = 3  # among WIDER's attributes: blur, expression, illumination, invalid, occlusion, pose
SUBSETS = ("easy", "medium", "hard")


@dataclass(frozen=True)
class Blocks:
    names: list[str]
    owners: Array  # [N]
    lines: Array  # [N]
    values: Array  # [N, columns]


def read_blocks(path: Path) -> Blocks:
    texts = list(map(str.strip, read_text(path).split("\n")))
    lines = np.flatnonzero(list(map(bool, texts))) + 1
    texts = list(filter(None, texts))
    at = next((index for index, text in enumerate(texts[1:]) if text.isdecimal()), 0)
    names: dict[str, int] = {}  # each one's number of boxes
    is_box = np.zeros(len(texts), bool)
    while at < len(texts):
        place, name = f"{path}:{lines[at]}", clean_name(texts[at])
        stated = texts[at + 1] if at + 1 < len(texts) else ""
        if _is_row(name) or not stated.isdecimal() or len(stated) > 9:
            raise InputError(f"{place}: expected an image's name, then its number of boxes. Check the count above.")
        if name in names:
            raise InputError(f"{place}: the image {name} is listed twice. Keep one of the two.")
        names[name] = count = int(stated)
        at += 2 + count
        if at > len(texts):
            raise InputError(f"{place}: {name} should have {count} boxes, but the file ends. Is it cut short?")
        is_box[at - count : at] = True
        if not count and at < len(texts) and _is_row(texts[at]) and set(texts[at]) <= set("0., \t"):
            at += 1  # WIDER follows a count of 0 with a row of zeros
    values = parse_rows(list(compress(texts, is_box.tolist())), path, lines[is_box]).table(4)
    return Blocks(list(names), np.repeat(np.arange(len(names)), list(names.values())), lines[is_box], values)


def _is_row(text: str) -> bool:
    return len(words := text.split()) >= 4 and all(map(is_number, words))


def ellipse_boxes(ellipses: Array) -> Array:
    """[N, 5] radius a, radius b, angle of a from the x axis in radians, centre x, centre y; to [N, 4] xyxy."""
    a, b, angle = ellipses[:, :3].T
    half = np.stack([np.hypot(a * np.cos(angle), b * np.sin(angle)), np.hypot(a * np.sin(angle), b * np.cos(angle))], 1)
    return np.hstack([ellipses[:, 3:] - half, ellipses[:, 3:] + half])


def read_faces(path: Path, tree: Tree) -> Labels:
    blocks = read_blocks(path)
    values, width = blocks.values, blocks.values.shape[1]
    if width == 6:
        rows = Detections(ellipse_boxes(values[:, :5]), extras={"ellipse": values[:, :5].astype(np.float32)})
    elif width == 10:
        extras = {"ignore": values[:, 4 + INVALID] > 0, "attributes": values[:, 4:].astype(np.int8)}
        rows = Detections(corners(values[:, :4]), extras=extras | _official_subsets(path, tree, blocks))
    elif width == 4:
        rows = Detections(corners(values))
    else:
        raise InputError(
            f"{path}:{blocks.lines[0]}: a row holds {width} numbers, but WIDER FACE labels have 10 and FDDB's have 6. "
            "Is this a file of detections?"
        )
    files, split = [path] * len(blocks.names), tree.split_of_file(path)
    paths = tree.locate(blocks.names, files)
    return Labels(
        format="fddb" if width == 6 else "wider",
        classes=FACE,
        images=[
            Image(with_suffix(name, found), found, 0, 0, split=split)
            for name, found in zip(blocks.names, paths, strict=True)
        ],
        files=files,
        rows=rows,
        owners=blocks.owners,
        lines=blocks.lines,
    )


def _official_subsets(path: Path, tree: Tree, blocks: Blocks) -> dict[str, Array]:
    """`wider_subset` [N, 3], where the evaluation kit's wider_easy_val.mat and its two siblings are present."""
    kit = {file.name.lower(): file for file in tree.files(".mat")}
    files = [kit.get(f"wider_{subset}_{tree.split_of_file(path)}.mat") for subset in SUBSETS]
    if not all(files):
        return {}
    from scipy.io import loadmat  # slow to import, and seldom needed

    starts = np.searchsorted(blocks.owners, np.arange(len(blocks.names) + 1))
    index = {name_parts(name)[-1]: image for image, name in enumerate(blocks.names)}
    member = np.zeros((len(blocks.owners), len(SUBSETS)), bool)
    for column, file in enumerate(files):
        try:
            content = loadmat(file)
            for names, lists in zip(content["file_list"].flat, content["gt_list"].flat, strict=True):
                for name, faces in zip(names.flat, lists.flat, strict=True):
                    if (image := index.get(name_parts(str(name[0]))[-1])) is not None:
                        member[starts[image] : starts[image + 1], column][faces.ravel().astype(int) - 1] = True
        except Exception as error:  # SciPy raises many kinds on a damaged file
            raise InputError(
                f"{file}: not the list of faces for {path.name} ({error}). Replace or remove it."
            ) from error
    return {"wider_subset": member}
