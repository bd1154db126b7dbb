"""Telling which format a folder or file is in, and reading it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ...errors import InputError
from ..dataset import Category, Problem
from ..sources import Source
from .box_csv import read_box_csv
from .coco import read_coco
from .faces import BLOCK_START, read_faces
from .labels import Labels, some
from .mot import read_mot
from .odgt import read_odgt
from .text import contains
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
        # Given a folder of labels, the tree is its parent, which may hold other labels too.
        files = [file for file in tree.files(*suffixes.split()) if tree.root == path or file.is_relative_to(path)]
        return [file for file in files if all(contains(file, one) for one in patterns)]

    config = rb"(?m)^\W*(names|kpt_shape|nc)\s*:"
    configs = having(".yaml .yml", config)
    if not given and path.name.lower() == "labels" and having(".txt"):
        configs = [file for file in tree.files(".yaml", ".yml") if contains(file, config)]
    if configs:
        return [read_yolo(_one_config(configs, tree), tree, source.missing_labels)]
    if files := having(".odgt"):
        return _each(read_odgt, files, files, tree)
    if files := having(".json", rb'"images"\s*:', rb'"categories"\s*:'):
        labels = [file for file in files if not files[1:] or not contains(file, rb'"score"\s*:\s*0?\.\d')] or files
        return _each(read_coco, [file for file in labels if file.name.startswith("instances_")] or labels, files, tree)
    if files := [file for file in having(".txt") if file.name.lower() == "gt.txt"]:
        return [read_mot(file, tree) for file in files]
    if files := having(".xml", rb"<annotation[\s>]"):
        return [read_voc(files if given else _beside(files, tree), tree)]
    if files := having(
        ".csv .tsv", rb"(?i)\A[\s\S]{0,9999}?(\d\"?[,;\t|] ?\"?-?\d[\d.,]*\"?[,;\t|] ?\"?-?\d|x_?min|x1)"
    ):
        labels = [file for file in files if not contains(file, rb"(?i)\A[^\n]*\b(score|conf)")] or files
        if given or not any(name.lower().startswith("labels/") for name in tree.names if is_label_file(name)):
            return _each(_read_csv, labels, files, tree)
    texts = having(".txt")
    if files := [file for file in texts[:100] if contains(file, BLOCK_START)]:
        labels = [file for file in files if re.search("ellipse|gt", file.name, re.IGNORECASE)] or files
        return _each(read_faces, labels, files, tree)
    if given and texts:
        return [read_mot(path, tree) if contains(path, rb"(?m)^\W*\d+([,; \t]+-?[\d.]+){5}") else _read_csv(path, tree)]
    if any(is_label_file(file.name) and contains(file, rb"(?m)^\W*\S+([ \t,;]+-?[\d.]+){4}") for file in texts):
        return [read_yolo(None, tree, source.missing_labels)]
    if broken := [file for file in having(".json") if contains(file, rb'"(images|annotations)"\s*:')]:
        return [read_coco(broken[0], tree)]  # its reader can say what is wrong with it
    raise InputError(f"{path}: found no labels. Give the folder or the label file of a data set in {FORMATS}.")


def _read_csv(path: Path, tree: Tree) -> Labels:
    labels = read_box_csv(path)
    split = tree.split_of_file(path)
    paths = tree.locate([image.name for image in labels.images], labels.files)
    labels.images = [
        replace(image, path=found, split=split or image.split)
        for image, found in zip(labels.images, paths, strict=True)
    ]
    labels.classes = labels.classes or (Category(1, "object"),)
    return labels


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
