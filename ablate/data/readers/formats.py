"""Telling which format a folder or file is in, and reading it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ...errors import InputError
from ..dataset import Category, Problem
from ..sources import Source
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

# What marks a file in a folder as labels. A file that the user names is read by its suffix alone.
_LINE = rb"(?:\A|[\r\n])\W{0,9}"
_YOLO_CONFIG = _LINE + rb"(?:names|kpt_shape|nc)\s*:"
_YOLO_ROW = _LINE + rb"\w+(?:[ \t,;]+-?[\d.]+){4}"
_MOT_ROW = _LINE + rb"\d+(?:[ \t,;]+-?[\d.]+){5}"
_COCO = rb'"(?:images|annotations)"\s*:\s*\['
_COCO_DETECTIONS_OR_CAPTIONS = rb'"(?:score"\s*:\s*0?\.\d|caption"\s*:)'
_VOC = rb"<annotation[\s>]"
_BOX_CSV = rb'(?is)\A.{0,9999}?(?:\d(?:"?[,;\t|] ?"?-?\d[\d.,]{0,30}){2}|x_?min|x1)'
_CSV_DETECTIONS = rb"(?i)\A[^\r\n]{0,999}\b(?:score|conf)"


def read_labels(path: Path, tree: Tree, source: Source) -> list[Labels]:
    """One entry per label file, or per set of files in formats that have a file for each image."""
    given = path.is_file()

    def having(suffixes: str, pattern: bytes = b"") -> list[Path]:
        if given:
            return [path] if path.suffix.lower() in suffixes.split() else []
        # Given a folder of labels, the tree is its parent, which may hold other labels too.
        files = [file for file in tree.files(*suffixes.split()) if tree.root == path or file.is_relative_to(path)]
        return [file for file in files if not pattern or contains(file, pattern)]

    texts = having(".txt")
    yolo_folder = any(is_label_file(file.name) and "/labels/" in f"/{tree.relative(file)}".lower() for file in texts)
    configs = tree.files(".yaml", ".yml") if yolo_folder and not given else having(".yaml .yml")
    if configs := [file for file in configs if given or file.stem == "data" or contains(file, _YOLO_CONFIG)]:
        return [read_yolo(_one_config(configs, tree), tree, source.missing_labels)]
    if files := having(".odgt"):
        return _each(read_odgt, files, files, tree)
    if files := having(".json", _COCO):
        labels = _without(files, _COCO_DETECTIONS_OR_CAPTIONS)
        labels = [file for file in labels if file.name.startswith("instances_")] or labels
        return _each(read_coco, labels, having(".json"), tree)
    if files := [file for file in texts if file.name.lower() == "gt.txt" and not contains(file, BLOCK_START)]:
        return [read_mot(file, tree) for file in files]
    if files := having(".xml", _VOC):
        return [read_voc(files if given else _beside(files, tree), tree)]
    if (given or not yolo_folder) and (files := having(".csv .tsv", _BOX_CSV)):
        return _each(_read_csv, _without(files, _CSV_DETECTIONS), having(".csv .tsv"), tree)
    if files := [file for file in texts[:100] if contains(file, BLOCK_START)]:
        labels = [file for file in files if re.search("ellipse|gt", file.name, re.IGNORECASE)] or files
        return _each(read_faces, labels, [file for file in texts if file in files or "_gt" in file.name], tree)
    if given and texts:
        if yolo_folder:
            raise InputError(f"{path}: a YOLO label file describes one image. Give the data set's folder.")
        return [read_mot(path, tree) if contains(path, _MOT_ROW) else _read_csv(path, tree)]
    if any(is_label_file(file.name) and contains(file, _YOLO_ROW) for file in texts):
        return [read_yolo(None, tree, source.missing_labels)]
    raise InputError(
        f"{path}: found no labels. Give the folder or the label file of a data set in {FORMATS}, saved as UTF-8."
    )


def _without(files: list[Path], pattern: bytes) -> list[Path]:
    """Those that lack the pattern, unless none does."""
    return [file for file in files if len(files) == 1 or not contains(file, pattern)] or files


def _read_csv(path: Path, tree: Tree) -> Labels:
    from .box_csv import read_box_csv  # Arrow is slow to import

    labels = read_box_csv(path)
    split = tree.split_of_file(path)
    paths = tree.locate([image.name for image in labels.images], labels.files)
    labels.images = [
        replace(image, path=found, split=split or image.split)
        for image, found in zip(labels.images, paths, strict=True)
    ]
    if labels.scored:
        message = "It has scores, as detections do. Every row is taken as a true box, whatever its score."
        labels.problems.append(Problem("scored_labels", str(path), message))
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
    chosen = [file for file in files if tree.split_of_file(file)] or list(files)
    # An empty file for a split is a failed export. Reading it says so; passing over it would change the splits.
    chosen += [file for file in found if tree.split_of_file(file) and file not in chosen and not contains(file, rb"\S")]
    parts = [read(file, tree) for file in chosen]
    message = f"Not read: the labels come from {some([*map(tree.relative, chosen)])}. To use it, give its own path."
    folders = {file.parent for file in chosen}
    unused = [file for file in found if file not in chosen and (file in files or file.parent in folders)]
    parts[0].problems += [Problem("unused_file", str(file), message) for file in unused]
    return parts
