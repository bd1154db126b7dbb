"""YOLO text: one file per image, whose rows are boxes, polygons or poses in shares of the image's size."""

from pathlib import Path

import numpy as np

from ...boxes.detections import Array, Detections
from ...errors import InputError
from ..dataset import Category, Image, Problem
from ..limits import MAX_CLASSES
from ..sources import MissingLabels
from .labels import Labels, counted, join_rows, objects_array, some
from .text import NumberRows, is_whole, number_lines, parse_rows, read_numbers
from .tree import Tree
from .yolo_layout import Layout, find_layout

BATCH = 100  # files parsed at once, as most of the time for one small file is overhead
MANY_UNLABELLED = 0.1  # share of a split's images; deliberate background images are seldom more


def read_yolo(config_file: Path | None, tree: Tree, missing_labels: MissingLabels | None) -> Labels:
    layout = find_layout(config_file, tree)
    place = config_file or tree.root
    _settle_unlabelled(layout, missing_labels or layout.config.missing_labels, place, tree)
    files = [file for _, file, _ in layout.pairs]
    parts, lines = [], []
    for start in range(0, len(files), BATCH):
        batch = files[start : start + BATCH]
        texts = [number_lines(file) if file else ([], np.empty(0, np.int64)) for file in batch]
        lines += [own for _, own in texts]
        try:
            together = [row for rows, _ in texts for row in rows]
            parts.append(_rows(parse_rows(together, place, np.concatenate(lines[start:])), layout))
        except InputError:  # one file at a time, to name the one at fault
            parts += [_rows(read_numbers(file), layout) for file in batch if file]
    joined = join_rows(parts)
    names = layout.names or {int(number): str(number) for number in np.unique(joined.labels)}
    ids = sorted(names)
    return Labels(
        format="yolo",
        classes=tuple(Category(number, names[number]) for number in ids),
        images=[Image(tree.relative(image), str(image), 0, 0, split=split) for image, _, split in layout.pairs],
        files=[file or image for image, file, _ in layout.pairs],
        rows=joined.but(labels=np.searchsorted(ids, joined.labels)),
        owners=np.repeat(np.arange(len(lines)), [len(own) for own in lines]),
        lines=np.concatenate([np.empty(0, np.int64), *lines]),
        relative=True,
        problems=layout.problems,
    )


def _settle_unlabelled(layout: Layout, choice: MissingLabels | None, place: Path, tree: Tree) -> None:
    """YOLO cannot tell an image with no objects from one that nobody labelled."""
    for split in dict.fromkeys(split for _, _, split in layout.pairs):
        pairs = [(image, file) for image, file, own in layout.pairs if own == split]
        bare = [tree.relative(image) for image, file in pairs if file is None]
        if not bare:
            continue
        found = f"No label file for {len(bare):,} of {counted(len(pairs), f'{split} image'.strip())} ({some(bare)})."
        wholly_unlabelled_test = split == "test" and len(bare) == len(pairs)
        skip = choice == "skip" or wholly_unlabelled_test
        if not skip and choice is None and len(bare) > max(2, MANY_UNLABELLED * len(pairs)):
            raise InputError(
                f"{place}: {found} Are they empty, or not labelled yet? Add `missing_labels: empty` or "
                "`missing_labels: skip` to data.yaml or to the study's source, or give each empty image an empty file."
            )
        outcome = (
            "They are left out." if skip else "They are assumed to be empty: `missing_labels: skip` leaves them out."
        )
        layout.problems.append(Problem("unlabelled_images", str(place), f"{found} {outcome}"))
        if skip:
            layout.pairs = [pair for pair in layout.pairs if pair[1] or pair[2] != split]


def centred_boxes(rows: NumberRows) -> tuple[Array, Array]:
    """The class ids [N] and the xyxy boxes [N, 4] of rows that start with: class, centre x, centre y, width, height."""
    rows.require(rows.widths >= 5, "a YOLO row holds at least five numbers: class, centre x, centre y, width, height.")
    start = rows.columns(5)
    rows.require(is_whole(start[:, 0], 0, MAX_CLASSES), f"the class must be a whole number from 0 to {MAX_CLASSES:,}.")
    rule = "YOLO coordinates are shares of the image, from 0 to 1. Divide pixels by the image's width and height."
    rows.require(start[:, 1:].max(axis=1) < 4, rule)
    return start[:, 0], np.hstack([start[:, 1:3] - start[:, 3:] / 2, start[:, 1:3] + start[:, 3:] / 2])


def _rows(rows: NumberRows, layout: Layout) -> Detections:
    found = _shapes(rows, layout.config.kpt_shape)
    if layout.names and len(found):
        known = np.isin(found.labels, list(layout.names))
        rows.require(known, f"class {found.labels[known.argmin()]} has no name. Correct it, or add the name.")
    return found


def _shapes(rows: NumberRows, kpt_shape: tuple[int, int] | None) -> Detections:
    ids, boxes = centred_boxes(rows)
    longer = rows.widths > 5
    if not longer.any():
        return Detections(boxes, None, ids)
    if kpt_shape is None and np.all(rows.widths[longer] == 56):
        kpt_shape = (17, 3)  # an even count cannot be a polygon, and this one is COCO's pose
    if kpt_shape is not None:
        return Detections(boxes, None, ids, {"keypoints": _keypoints(rows, *kpt_shape)})
    rule = (
        "a row holds a box (5 numbers) or a polygon (the class, then x y pairs). "
        "For poses, give `kpt_shape` in data.yaml; labels have no score."
    )
    rows.require(rows.widths % 2 == 1, rule)
    outlines = [[row[1:].reshape(-1, 2)] if len(row) > 5 else None for row in rows.each()]
    for index, outline in enumerate(outlines):
        if outline:
            boxes[index] = [*outline[0].min(axis=0), *outline[0].max(axis=0)]
    return Detections(boxes, None, ids, {"mask": objects_array(outlines)})


def _keypoints(rows: NumberRows, count: int, values: int) -> Array:
    posed = rows.widths == 5 + count * values
    rule = f"with kpt_shape [{count}, {values}], a row holds 5 + {count} x {values} numbers; a point has 2 or 3."
    rows.require((posed & (values in (2, 3))) | (rows.widths == 5), rule)
    points = np.zeros((len(posed), count, 3), np.float32)
    points[posed, :, :values] = [row[5:].reshape(count, values) for row in rows.each() if len(row) > 5]
    if values == 2:
        points[..., 2] = 2 * (points[..., :2] > 0).any(axis=2)
    return points
