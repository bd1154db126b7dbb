"""From a reader's labels to a `Dataset`: one stated rule for each kind of flaw, and a `Problem` wherever it applied."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..boxes.detections import Array, Detections, DetectionSet
from ..errors import InputError
from .dataset import Dataset, Problem
from .facts import Facts
from .limits import MAX_BOXES_PER_IMAGE, MAX_COORDINATE
from .placing import place
from .readers.labels import Labels, counted

LISTED = 1000  # problems of one kind that are given with their line; the rest are counted
EDGE_SLACK = 1.0  # pixels past the edge that are only rounding


def refuse_crowded(counts: Array, names: Sequence[str], files: Sequence[object]) -> None:
    if counts.max(initial=0) > MAX_BOXES_PER_IMAGE:
        worst = int(counts.argmax())
        raise InputError(
            f"{files[worst]}: {names[worst]} has {counts[worst]:,} boxes, and the limit is {MAX_BOXES_PER_IMAGE:,} "
            "per image. Check that the rows name the right images, or cut the image into tiles."
        )


def clean(labels: Labels, facts: Sequence[Facts]) -> Dataset:
    count = len(labels.images)
    refuse_crowded(np.bincount(labels.owners, minlength=count), [one.name for one in labels.images], labels.files)
    rows, sizes, problems = place(labels, facts)
    problems = labels.problems + problems + _image_problems(labels, facts)
    bad = _check_boxes(labels, rows, sizes, problems)

    boxes = rows.boxes
    area = (boxes[:, 2] - boxes[:, 0]).astype(np.float64) * (boxes[:, 3] - boxes[:, 1])
    stated = rows.extras.get("area", area)
    rows.extras["area"] = np.where(np.isfinite(stated) & (stated > 0), stated, area)
    rows.extras.setdefault("ignore", np.zeros(len(rows), bool))
    kept = np.flatnonzero(~bad)
    if bad.any() or (np.diff(labels.owners) < 0).any():
        rows = rows[kept[np.argsort(labels.owners[kept], kind="stable")]]
    truth = DetectionSet.from_counts(rows, np.bincount(labels.owners[kept], minlength=count))
    heads = _take_heads(truth) if "head" in rows.extras else None

    dropped = np.bincount(labels.owners[bad], minlength=count).tolist()
    frames: dict[str, Iterator[int]] = defaultdict(lambda: itertools.count(1))
    images = tuple(
        replace(
            image,
            width=width,
            height=height,
            digest=one.digest,
            dropped_boxes=image.dropped_boxes + lost,
            clip=image.group,
            frame=next(frames[image.group]),
            bystanders=image.bystanders if image.size in ((0, 0), (width, height)) else (),  # they are not scaled
        )
        for image, one, (width, height), lost in zip(labels.images, facts, sizes.tolist(), dropped, strict=True)
    )
    labelled = np.full((count, len(labels.classes)), labels.labelled)
    heads_labelled = None if heads is None else np.ones(count, bool)
    return Dataset(labels.format, labels.classes, images, truth, labelled, heads, heads_labelled, tuple(problems))


def row_problems(labels: Labels, marked: Array, kind: str, message: str) -> list[Problem]:
    """One problem per marked row, up to `LISTED`, and then one for the rest."""
    rows = np.flatnonzero(marked)
    problems = []
    for place_in_list, row in enumerate(rows[: LISTED + 1]):
        owner = labels.owners[row]
        subject = labels.images[owner].name
        if place_in_list == LISTED and len(rows) > LISTED + 1:
            subject += f", and {len(rows) - LISTED - 1:,} more after it"
        problems.append(Problem(kind, str(labels.files[owner]), f"{subject}: {message}", int(labels.lines[row])))
    return problems


def _image_problems(labels: Labels, facts: Sequence[Facts]) -> list[Problem]:
    return [
        Problem("unreadable_image", image.path, f"It cannot be decoded ({one.fault}). Replace or remove it.")
        if one.fault
        else Problem("missing_image", str(file), f"The image {image.name} is missing.")
        for image, one, file in zip(labels.images, facts, labels.files, strict=True)
        if not one.digest
    ]


def _check_boxes(labels: Labels, rows: Detections, sizes: Array, problems: list[Problem]) -> Array:
    """[N] the rows to leave out."""
    starts, ends = rows.boxes[:, :2], rows.boxes[:, 2:]
    frames = np.where(sizes > 0, sizes, np.inf).astype(np.float32)[labels.owners]
    absurd = out_of_range(rows.boxes)
    empty = ~absurd & (ends <= starts).any(axis=1)
    outside = absurd | (~empty & ((starts >= frames) | (ends <= 0)).any(axis=1))
    if "track" in rows.extras:
        outside = absurd  # a tracked person may step out of view, and tracking benchmarks still count the row
    bad = empty | outside
    if bad.sum() > max(5, len(bad) / 2):
        first = bad.argmax()
        raise InputError(
            f"{labels.files[labels.owners[first]]}:{labels.lines[first]}: {bad.sum():,} of {len(bad):,} boxes are "
            "empty or outside their image, from this one on. Check the order of the coordinates, whether they give "
            "corners or width and height, and that these are the images that were labelled."
        )
    problems += row_problems(labels, empty, "empty_box", "a box has no width or no height. It is left out.")
    problems += row_problems(labels, outside, "box_outside", "a box lies wholly outside the image. It is left out.")
    past = ~bad & ((starts < -EDGE_SLACK) | (ends > frames + EDGE_SLACK)).any(axis=1)
    if past.any():
        first = past.argmax()
        message = (
            f"{counted(int(past.sum()), 'box')} in {counted(len(np.unique(labels.owners[past])), 'image')} reach past "
            f"the edge, first in {labels.images[labels.owners[first]].name}. They are kept whole."
        )
        problems.append(
            Problem("box_past_edge", str(labels.files[labels.owners[first]]), message, int(labels.lines[first]))
        )
    repeated = repeated_rows(rows, labels.owners) & ~bad
    problems += row_problems(labels, repeated, "duplicate_box", "a box is given twice. Both are kept; remove one.")
    return bad


def out_of_range(boxes: Array) -> Array:
    """[N] the boxes with a coordinate that is huge, or no number."""
    return np.asarray(~(np.abs(boxes) < MAX_COORDINATE).all(axis=1))


def repeated_rows(rows: Detections, owners: Array) -> Array:
    """[N] the rows that equal an earlier one in image, class, box and score."""
    # Sorting one 64-bit hash is several times faster than sorting by seven columns.
    key = owners.astype(np.uint64)
    for column in (rows.labels, rows.scores, *rows.boxes.T):
        key = (key ^ (key >> np.uint64(29))) * np.uint64(0x9E3779B97F4A7C15) + column.view(np.uint32)
    ordered = np.sort(key)
    suspects = np.flatnonzero(np.isin(key, ordered[1:][ordered[1:] == ordered[:-1]]))
    repeated = np.zeros(len(key), bool)
    repeated[suspects] = True
    repeated[suspects[np.unique(key[suspects], return_index=True)[1]]] = False
    return repeated


def _take_heads(truth: DetectionSet) -> DetectionSet:
    """Moves the head boxes out of the truth. Where a row has none, its body is an ignore region for heads."""
    extras = truth.flat.extras
    heads, hidden = extras.pop("head"), extras.pop("head_ignore")
    usable = ~out_of_range(heads) & (heads[:, 2:] > heads[:, :2]).all(axis=1)
    boxes = np.where(usable[:, None], heads, truth.flat.boxes)
    return DetectionSet(Detections(boxes, extras={"ignore": hidden | extras["ignore"] | ~usable}), truth.offsets)
