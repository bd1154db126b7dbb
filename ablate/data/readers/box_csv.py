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
_WITHOUT_HEADER = [  # of those that fit and agree on the box, the first is taken
    ["image", *_BOX, "score"],
    ["image", *_BOX, "class"],
    ["image", "class", *_BOX],
    ["image", "score", *_BOX],
    ["image", *_BOX],
    ["image", *_BOX, "class", "score"],
    ["image", *_BOX, "score", "class"],
    ["image", "class", "score", *_BOX],
    ["image", "class", *_BOX, "score"],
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
        sides = np.array([split_of_folder(f"{word}/") for word in words], str)
        if (sides != "").any():  # otherwise the column means something else
            unknown = np.array([bool(word) and not side for word, side in zip(words, sides, strict=True)])
            rule = f'"{words[unknown.argmax()]}" names no split. Write train, val or test.'
            refuse_rows(unknown[codes], path, table.lines, rule)
            splits = sides[codes[firsts]].tolist()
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
    top = [column[:SAMPLE].to_pylist() for column in table.columns]
    samples = [[cell for cell in cells if cell] for cells in top]
    values = np.array([[float(cell.replace(",", ".")) if is_number(cell) else np.nan for cell in one] for one in top])
    numeric = [sum(map(is_number, cells)) >= len(cells) / 2 for cells in samples]
    fractional = [number and bool((column % 1 > 0).any()) for number, column in zip(numeric, values, strict=True)]

    def fits(role: str, column: int, width: int) -> bool:
        if role == "score" and width == 6:
            return fractional[column]
        return role == "image" or (not fractional[column] if role == "class" else numeric[column])

    fitting = [
        {role: column for column, role in enumerate(layout)}
        for layout in _WITHOUT_HEADER
        if len(layout) == len(samples) and all(fits(role, column, len(layout)) for column, role in enumerate(layout))
    ]
    ranks = [_plausibility(values, roles) for roles in fitting]
    best = [roles for roles, rank in zip(fitting, ranks, strict=True) if rank == max(ranks)]
    if len({roles["x1"] for roles in best}) == 1:
        return best[0]
    raise InputError(
        f"{table.path}: cannot tell what its {len(samples)} columns hold. "
        "Add a header that names them: image, x1, y1, x2, y2 (or x, y, w, h), class and, for detections, score."
    )


def _plausibility(values: Array, roles: dict[str, int]) -> tuple[bool, ...]:
    """Where classes are numbers, several layouts fit `values` [columns, rows]. Only one puts the box in its place."""
    box = values[[roles[name] for name in _BOX]]
    ordered = (box[2:] < box[:2]).any(axis=0).sum() <= box.shape[1] / 4
    widths = values[roles["image_width"]] if "image_width" in roles else np.inf
    in_image = (box[2] > 1.1 * widths).sum() <= box.shape[1] / 2
    scores_in_range = "score" not in roles or not (np.abs(values[roles["score"]]) > 1).any()
    # What is taken for x1 may be a class, which repeats from row to row, or a score, a fraction beside pixels.
    distinct, largest = [len(np.unique(side)) for side in box], np.nan_to_num(box).max(axis=1, initial=0)
    misplaced = (distinct[0] <= max(distinct) / 2 and not (box[0] % 1 > 0).any()) or largest[0] <= 1 < largest.max() / 2
    return bool(ordered), bool(in_image), scores_in_range, not misplaced


def _boxes(table: Table, roles: dict[str, int]) -> Array:
    def columns(*names: str) -> Array:
        return np.stack([table.numbers(roles[name]) for name in names], axis=1)

    if roles.keys() >= {*_BOX}:
        return columns(*_BOX)
    if roles.keys() >= {"x1", "y1"}:
        boxes = corners(columns("x1", "y1", "w", "h"))
        _refuse_centres(table, roles, boxes[~np.isnan(boxes).any(axis=1)])
        return boxes
    centres, sizes = columns("cx", "cy"), columns("w", "h")
    return np.hstack([centres - sizes / 2, centres + sizes / 2])


def _refuse_centres(table: Table, roles: dict[str, int], boxes: Array) -> None:
    """In shares of the image, a bare x and y are as often YOLO's centre as a corner."""
    if table.header and table.header[roles["x1"]].lower() == "x" and in_shares(boxes):
        as_centres = boxes - np.tile(boxes[:, 2:] - boxes[:, :2], 2) / 2
        if np.abs(as_centres - 0.5).max() < 0.51:
            raise InputError(
                f"{table.path}: x and y could be each box's centre or its corner. Name them cx, cy or left, top."
            )
