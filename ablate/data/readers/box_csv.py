"""CSV files with one box per row: SKU-110K's, and any whose header names the columns."""

import re
from pathlib import Path

import numpy as np

from ...boxes.detections import Array, Detections
from ...errors import InputError
from ..dataset import Category, Image
from .labels import Labels, classes_named, corners, in_shares, labels_of
from .table import SAMPLE, Table, read_table
from .text import is_number, refuse_rows
from .tree import clean_name, split_of_folder

# Each role's names, the surest first, in lower case with only letters and digits.
_NAMES = {
    "image": "imagename filename imagepath filepath imagefile image imgname imgpath img file path imageid frame name",
    "x1": "x1 xmin minx left xtl bboxx1 bboxxmin bboxx bbleft x0 x",
    "y1": "y1 ymin miny top ytl bboxy1 bboxymin bboxy bbtop y0 y",
    "x2": "x2 xmax maxx right xbr bboxx2 bboxxmax",
    "y2": "y2 ymax maxy bottom ybr bboxy2 bboxymax",
    "cx": "cx xc xcenter xcentre centerx centrex",
    "cy": "cy yc ycenter ycentre centery centrey",
    "w": "bboxwidth boxwidth bbwidth bboxw w width",
    "h": "bboxheight boxheight bbheight bboxh h height",
    "image_width": "imagewidth imgwidth imgw width w",
    "image_height": "imageheight imgheight imgh height h",
    "class": "classname labelname categoryname class label category name classid categoryid labelid cls",
    "class_id": "classid categoryid labelid",
    "score": "score confidence conf probability prob",
    "ignore": "ignore iscrowd isgroupof difficult",
    "split": "split subset set",
}
_BOX = ["x1", "y1", "x2", "y2"]
_WITHOUT_HEADER = [  # the first whose text and number columns fit is taken
    ["image", *_BOX, "score"],
    ["image", *_BOX, "class"],
    ["image", "class", *_BOX],
    ["image", *_BOX],
    ["image", *_BOX, "class", "score"],
    ["image", *_BOX, "score", "class"],
    ["image", "class", "score", *_BOX],
    ["image", *_BOX, "class", "image_width", "image_height"],
    ["image", "image_width", "image_height", "class", *_BOX],
]


def read_box_csv(path: Path) -> Labels:
    """The images' paths are left for the caller to find. Where there is no class column, there are no classes."""
    table = read_table(path, lambda row: bool(_roles(row)))
    roles = _roles(table.header) if table.header else _guess_roles(table)
    if not roles:
        raise InputError(f"{path}: the rows have fewer columns than the header. Check the separators.")
    refuse_rows(
        table.blank(roles["image"]), path, table.lines, "the row names no image. Fill it in, or remove the row."
    )
    spellings, codes = table.texts(roles["image"])
    index = {name: number for number, name in enumerate(dict.fromkeys(map(clean_name, spellings)))}
    owners = np.array([index[clean_name(name)] for name in spellings], np.int64)[codes]
    firsts = np.unique(owners, return_index=True)[1]

    boxes = _boxes(table, roles)
    boxed = np.asarray(~np.isnan(boxes).all(axis=1))  # a row without coordinates lists an image with no objects
    refuse_rows(boxed & np.isnan(boxes).any(axis=1), path, table.lines, "a coordinate is blank. Give all four.")
    for role in roles.keys() & {"class", "score"}:
        rule = f"the {role} is blank. Fill it in, or remove the row if it is no box."
        refuse_rows(boxed & table.blank(roles[role]), path, table.lines, rule)
    names, codes = table.texts(roles["class"]) if "class" in roles else ([], np.zeros(len(boxes), np.int64))
    names = [re.sub(r"^(\d+)[.,]0+$", r"\1", name) for name in names]  # a spreadsheet's 3.0 is class 3
    used, rows, labels = np.unique(codes[boxed], return_index=True, return_inverse=True)
    classes = classes_named(names[code] for code in used) if names else ()
    if classes:
        labels = labels_of((names[code] for code in used), classes)[labels]
    if classes and "class_id" in roles:
        ids = dict(zip(labels[rows].tolist(), table.numbers(roles["class_id"])[boxed][rows].tolist(), strict=True))
        if all(one.is_integer() for one in ids.values()) and len(set(ids.values())) == len(classes):
            classes = tuple(Category(int(ids[label]), category.name) for label, category in enumerate(classes))
    extras = {}
    if "ignore" in roles:
        flags, codes = table.texts(roles["ignore"])
        extras["ignore"] = np.array([flag.lower() in ("1", "1.0", "true", "yes") for flag in flags], bool)[codes[boxed]]
    scores = table.numbers(roles["score"])[boxed] if "score" in roles else None

    sizes = np.zeros((len(index), 2), np.int64)
    if roles.keys() >= {"image_width", "image_height"}:
        stated = np.stack([table.numbers(roles[side])[firsts] for side in ("image_width", "image_height")], axis=1)
        sizes[:] = np.where(((stated >= 1) & (stated < 2**31)).all(axis=1, keepdims=True), stated, 0)
    splits = [split_of_folder(name) for name in index]
    if "split" in roles:
        words, codes = table.texts(roles["split"])
        splits = [split_of_folder(f"{words[code]}/") for code in codes[firsts]]
    return Labels(
        format="csv",
        classes=classes,
        images=[
            Image(name, "", size[0], size[1], split=split)
            for name, size, split in zip(index, sizes.tolist(), splits, strict=True)
        ],
        files=[path] * len(index),
        rows=Detections(boxes[boxed], scores, labels, extras),
        owners=owners[boxed],
        lines=table.lines[boxed],
        relative=in_shares(boxes[boxed]),
        classes_declared=False,
        scored=scores is not None,
    )


def _roles(header: list[str]) -> dict[str, int]:
    """Each role's column; nothing unless the row is a header that names an image and a box."""
    free = {re.sub(r"\(.*\)|[\W_]", "", name.lower()): index for index, name in reversed(list(enumerate(header)))}
    if {"x0", "y0", "x1", "y1"} <= free.keys() and "x2" not in free:
        free["x2"], free["y2"] = free.pop("x1"), free.pop("y1")
    roles: dict[str, int] = {}
    for role, names in _NAMES.items():
        if role not in ("w", "h") or "x2" not in roles:  # beside corners, width and height are the image's
            name = next((name for name in names.split() if name in free), None)
            if name:
                roles[role] = free.pop(name)
    shapes = ({*_BOX}, {"x1", "y1", "w", "h"}, {"cx", "cy", "w", "h"})
    return roles if "image" in roles and any(shape <= roles.keys() for shape in shapes) else {}


def _guess_roles(table: Table) -> dict[str, int]:
    samples = [[cell for cell in column[:SAMPLE].to_pylist() if cell] for column in table.columns]
    numeric = [sum(map(is_number, cells)) >= len(cells) / 2 for cells in samples]
    fractional = [
        number and any(is_number(cell) and not float(cell.replace(",", ".")).is_integer() for cell in cells)
        for number, cells in zip(numeric, samples, strict=True)
    ]

    def fits(role: str, column: int, width: int) -> bool:
        if role == "score" and width == 6:
            return fractional[column]
        return role == "image" or (not fractional[column] if role == "class" else numeric[column])

    for layout in _WITHOUT_HEADER:
        if len(layout) == len(samples) and all(fits(role, column, len(layout)) for column, role in enumerate(layout)):
            return {role: column for column, role in enumerate(layout)}
    raise InputError(
        f"{table.path}: cannot tell what its {len(samples)} columns hold. "
        "Add a header that names them: image, x1, y1, x2, y2 (or x, y, w, h), class and, for detections, score."
    )


def _boxes(table: Table, roles: dict[str, int]) -> Array:
    def columns(*names: str) -> Array:
        return np.stack([table.numbers(roles[name]) for name in names], axis=1)

    if roles.keys() >= {*_BOX}:
        return columns(*_BOX)
    if roles.keys() >= {"x1", "y1"}:
        return corners(columns("x1", "y1", "w", "h"))
    centres, sizes = columns("cx", "cy"), columns("w", "h")
    return np.hstack([centres - sizes / 2, centres + sizes / 2])
