"""Telling which format a folder or file is in, and reading it."""

import mmap
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from ...errors import InputError
from ..dataset import Problem
from ..sources import Source
from .coco import read_coco
from .labels import Labels, some
from .tree import Tree
from .voc import read_voc
from .yolo import read_yolo
from .yolo_layout import is_label_file

FORMATS = "COCO JSON, YOLO, Pascal VOC, CrowdHuman odgt, box CSV, WIDER FACE, FDDB or MOTChallenge"


def read_labels(path: Path, tree: Tree, source: Source) -> list[Labels]:
    """One entry per label file, or per set of files in formats that have a file for each image."""
    given = path.is_file()

    def having(suffixes: str, *patterns: bytes) -> list[Path]:
        if given:
            return [path] if path.suffix.lower() in suffixes.split() else []
        return [file for file in tree.files(*suffixes.split()) if all(contains(file, one) for one in patterns)]

    if configs := having(".yaml .yml", rb"(?m)^\W*(names|kpt_shape|nc)\s*:"):
        return [read_yolo(_one_config(configs, tree), tree, source.missing_labels)]
    if files := having(".json", rb'"images"\s*:', rb'"categories"\s*:'):
        labels = [file for file in files if not contains(file, rb'"score"\s*:\s*0?\.\d')] or files
        return _each(read_coco, [file for file in labels if file.name.startswith("instances_")] or labels, files, tree)
    if files := having(".xml", rb"<annotation[\s>]"):
        return [read_voc(files if given else _beside(files, tree), tree)]
    if not given and any(map(is_label_file, tree.names)):
        return [read_yolo(None, tree, source.missing_labels)]
    raise InputError(f"{path}: found no labels. Give the folder or the label file of a data set in {FORMATS}.")


def contains(file: Path, pattern: bytes) -> bool:
    if not file.is_file() or file.stat().st_size == 0:
        return False
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return re.search(pattern, content) is not None


def _beside(files: Sequence[Path], tree: Tree) -> list[Path]:
    """Every XML file in those folders, so that one too damaged to be recognised is not passed over."""
    folders = {file.parent for file in files}
    return [file for file in tree.files(".xml") if file.parent in folders]


def _one_config(configs: Sequence[Path], tree: Tree) -> Path:
    top = [file for file in configs if file.parent == tree.root] or configs
    top = [file for file in top if file.stem.lower() in ("data", "dataset")] or top
    if len(top) > 1:
        raise InputError(
            f"{tree.root}: holds several data sets ({some([*map(tree.relative, top)])}). Give one of them."
        )
    return top[0]


def _each(
    read: Callable[[Path, Tree], Labels], files: Sequence[Path], found: Sequence[Path], tree: Tree
) -> list[Labels]:
    """Where some files name a split, the others are taken to be the whole that was split."""
    chosen = [file for file in files if tree.split_of_file(file)] or files
    parts = [read(file, tree) for file in chosen]
    message = f"Not read: the labels come from {some([*map(tree.relative, chosen)])}. To use it, give its own path."
    parts[0].problems += [Problem("unused_file", str(file), message) for file in found if file not in chosen]
    return parts
