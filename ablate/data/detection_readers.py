"""Reading any system's detections, as its file states them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import msgspec
import numpy as np

from ..boxes.detections import Array, Detections, DetectionSet
from ..errors import InputError
from .cleaning import out_of_range, refuse_crowded, repeated_rows
from .dataset import Category, Image, Problem
from .readers import coco
from .readers.faces import BLOCK_START, ellipse_boxes, read_blocks
from .readers.labels import Labels, corners, counted, in_shares, join_rows
from .readers.mot import frame_name, mot_rows
from .readers.text import NumberRows, contains, decode_json, read_bytes, read_numbers, refuse_rows
from .readers.tree import walk
from .readers.yolo import centred_boxes
from .readers.yolo_layout import class_names, is_label_file

POSES = (17, 14)  # keypoints of COCO and of CrowdPose
_STARTS_WITH_A_BOX = rb"\A\W{0,9}\d+(?:[ \t,;]+-?[\d.]+){4}"


@dataclass(frozen=True, eq=False)
class DetectionFile:
    path: Path
    format: str  # coco, csv, mot, yolo or faces
    images: tuple[Image, ...]  # sizes are 0 x 0 where the file states none
    classes: tuple[Category, ...]  # none where the format has none
    detections: DetectionSet  # with the extras `track`, `keypoints` and `ellipse` where the file has them
    images_by: Literal["name", "id"]
    classes_named: bool  # False where the file only numbers them
    relative: bool  # coordinates are shares of the image's width and height
    problems: tuple[Problem, ...]


def read_detections(path: str | Path) -> DetectionFile:
    """COCO JSON (a list or a whole file), CSV, MOT text, FDDB or WIDER text, or a folder of YOLO or MOT text."""
    path = Path(path)
    if not (path.is_file() or path.is_dir()):
        raise InputError(f"{path}: no such file or folder.")
    with np.errstate(all="ignore"):
        if path.is_dir():
            names = [name for name in sorted(walk(path)) if _holds_detections(path / name)]
            if not names and not class_names([path / name for name in walk(path, 0)]):
                raise InputError(f"{path}: holds no .txt files. Give a file of detections, or a folder of YOLO text.")
            labels = _read_texts(path, names)
        elif path.suffix.lower() == ".json":
            labels = _read_coco(path)
        elif path.suffix.lower() in (".csv", ".tsv"):
            from .readers.box_csv import read_box_csv  # Arrow is slow to import

            labels = read_box_csv(path)
        else:
            labels = _read_texts(path.parent, [path.name])
        return _finish(path, labels)


def _holds_detections(file: Path) -> bool:
    """train.txt is seldom about a photo of a train, but it may be."""
    return is_label_file(file.name) or (file.suffix.lower() == ".txt" and contains(file, _STARTS_WITH_A_BOX))


def _finish(path: Path, labels: Labels) -> DetectionFile:
    rows, owners = labels.rows, labels.owners
    counts = np.bincount(owners, minlength=len(labels.images))
    refuse_crowded(counts, [image.name for image in labels.images], labels.files)
    rows.extras.pop("ignore", None)

    def first(marked: Array) -> tuple[str, int]:
        return str(labels.files[owners[marked.argmax()]]), int(labels.lines[marked.argmax()])

    absurd = out_of_range(rows.boxes) | ~np.isfinite(rows.scores)
    inverted = np.asarray((rows.boxes[:, 2:] < rows.boxes[:, :2]).any(axis=1))
    if absurd.any():
        raise InputError("{}:{}: a coordinate or score is out of all range. Correct it.".format(*first(absurd)))
    if inverted.sum() > max(2, len(rows) / 10):
        cause = "many boxes end before they start. Check whether the file gives corners, or width and height."
        raise InputError("{}:{}: {}".format(*first(inverted), cause))
    rows = rows.but(boxes=np.hstack([rows.boxes[:, :2], np.maximum(rows.boxes[:, 2:], rows.boxes[:, :2])]))
    problems = list(labels.problems)
    for kind, marked, outcome in (
        ("empty_detections", inverted, "with a negative size. Each counts as a box that matches nothing."),
        ("duplicate_detections", repeated_rows(rows, owners), "that duplicate earlier ones exactly. All are kept."),
    ):
        if marked.any():
            file, line = first(marked)
            problems.append(Problem(kind, file, f"It has {counted(int(marked.sum()), 'detection')} {outcome}", line))
    if len(rows) and not labels.scored:
        problems.append(Problem("no_scores", str(path), "It has no scores, so every detection counts as certain."))
    only_frames = path.is_file() and labels.format == "mot"
    nameless = only_frames or all(str(image.id) == image.name for image in labels.images)
    return DetectionFile(
        path,
        labels.format,
        tuple(labels.images),
        labels.classes,
        DetectionSet.from_counts(rows[np.argsort(owners, kind="stable")], counts),
        "id" if nameless else "name",
        any(category.name != str(category.id) for category in labels.classes),
        labels.relative,
        tuple(problems),
    )


def _read_coco(path: Path) -> Labels:
    data = read_bytes(path)
    if data[:100].lstrip().startswith(b"["):
        file = coco.CocoFile([], [], decode_json(data, list[msgspec.Raw], path))
    else:
        file = decode_json(data, coco.CocoFile, path)
    image_index = coco.index_by_id([image.id for image in file.images], "image", path)
    class_index = coco.index_by_id([category.id for category in file.categories], "category", path)
    lists_images, lists_classes = bool(file.images), bool(file.categories)
    parts, owners, lines = [], [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    tracks: dict[coco.Id, int] = {}
    scored = False
    for chunk, chunk_lines in coco.annotation_chunks(data, file.annotations or [], path):
        image_ids, class_ids = coco.column(chunk, "image_id"), coco.column(chunk, "category_id")
        for image_id in () if lists_images else dict.fromkeys(image_ids):
            if image_index.setdefault(image_id, len(file.images)) == len(file.images):
                file.images.append(coco.CocoImage(image_id))
        for class_id in () if lists_classes else sorted(set(class_ids)):
            if class_index.setdefault(class_id, len(file.categories)) == len(file.categories):
                file.categories.append(coco.CocoCategory(class_id))
        scores = np.array(coco.column(chunk, "score"), np.float64)
        scored |= not np.isnan(scores).all()
        refuse_rows(np.isnan(scores) & scored, path, chunk_lines, 'a detection has no "score". Give each one.')
        extras = {}
        if any(coco.column(chunk, "keypoints")):
            extras["keypoints"] = coco.keypoints_of(chunk, path, chunk_lines)
        if set(coco.column(chunk, "track_id")) != {None}:
            extras["track"] = np.array([coco.track_number(one.track_id, tracks) for one in chunk], np.int64)
        if all(ellipses := coco.column(chunk, "ellipse")):
            extras["ellipse"] = np.array(ellipses, np.float32)
        labels = coco.look_up(class_ids, class_index, "category", path, chunk_lines)
        parts.append(Detections(coco.boxes_of(chunk, path, chunk_lines), scores if scored else None, labels, extras))
        owners.append(coco.look_up(image_ids, image_index, "image", path, chunk_lines))
        lines.append(chunk_lines)
    rows = join_rows(parts)
    return Labels(
        format="coco",
        classes=tuple(category.category for category in file.categories),
        images=[Image(image.name, "", *image.size, id=image.id) for image in file.images],
        files=[path] * len(file.images),
        rows=rows,
        owners=np.concatenate(owners),
        lines=np.concatenate(lines),
        relative=in_shares(rows.boxes),
        scored=scored,
    )


def _read_texts(folder: Path, names: Sequence[str]) -> Labels:
    files = [folder / name for name in names]
    if any(contains(file, BLOCK_START) for file in files[:50]):
        return _join("faces", [_faces(file) for file in files])
    tables = [read_numbers(file) for file in files]
    sample = next((rows for rows in tables if len(rows.widths)), None)
    # MOT's width and height are pixels. In YOLO the second of those columns is a score, even beside pixels.
    is_mot = sample is not None and sample.widths.min() >= 6 and np.median(sample.columns(6)[:, 4:], axis=0).min() > 1
    if is_mot or (sample is None and len(names) == 1 and not class_names(list(folder.glob("classes.txt")))):
        # Sequences are told apart by file name, as in a benchmark's results, or by folder, as in its det/det.txt.
        sequences = [name.rpartition(".")[0].removesuffix("det/det").strip("/") if names[1:] else "" for name in names]
        return _join("mot", [_mot(rows, sequence) for rows, sequence in zip(tables, sequences, strict=True)])
    labels = _join("yolo", [_yolo(rows, name) for rows, name in zip(tables, names, strict=True)])
    known = class_names([folder / name for name in walk(folder, 1)])
    ids = sorted(known.keys() | set(np.unique(labels.rows.labels).tolist()))
    return replace(
        labels,
        classes=tuple(Category(number, known.get(number, str(number))) for number in ids),
        rows=labels.rows.but(labels=np.searchsorted(ids, labels.rows.labels)),
        relative=True,
    )


def _part(file: Path, images: list[Image], rows: Detections, owners: Array, lines: Array, scored: bool) -> Labels:
    files = [file] * len(images)
    return Labels(
        format="", classes=(), images=images, files=files, rows=rows, owners=owners, lines=lines, scored=scored
    )


def _join(format: str, parts: Sequence[Labels]) -> Labels:
    starts = np.cumsum([0] + [len(part.images) for part in parts])
    nothing = np.empty(0, np.int64)
    return Labels(
        format=format,
        classes=(),
        images=[image for part in parts for image in part.images],
        files=[file for part in parts for file in part.files],
        rows=join_rows([part.rows for part in parts]),
        owners=np.concatenate([nothing, *(part.owners + start for part, start in zip(parts, starts, strict=False))]),
        lines=np.concatenate([nothing, *(part.lines for part in parts)]),
        scored=all(part.scored or not len(part.rows) for part in parts),
    )


def _mot(rows: NumberRows, sequence: str) -> Labels:
    frames, tracks, boxes = mot_rows(rows)
    table = rows.table(6)
    scored = table.shape[1] > 6 and not (table[:, 6] == -1).all()
    numbers, owners = np.unique(frames, return_inverse=True)
    images = [Image(frame_name(sequence, frame), "", 0, 0, id=frame) for frame in numbers.tolist()]
    found = Detections(boxes, table[:, 6] if scored else None, None, {"track": tracks} if (tracks >= 0).any() else {})
    return _part(rows.path, images, found, owners, rows.lines, scored)


def _yolo(rows: NumberRows, name: str) -> Labels:
    ids, boxes = centred_boxes(rows)
    width = int(rows.widths[0]) if len(rows.widths) else 6
    points = next((count for count in POSES if 5 + 3 * count <= width), 0)
    end = 5 + 3 * points
    rule = (
        "a YOLO detection is: class, centre x, centre y, width, height, score, and optionally a track id. "
        "A pose has x, y and confidence of 17 or 14 keypoints before the score."
    )
    rows.require((rows.widths == width) & (width <= end + 2), rule)
    table = rows.columns(width)
    extras = {"track": table[:, -1].astype(np.int64)} if width == end + 2 else {}
    if points:
        extras["keypoints"] = table[:, 5:end].reshape(-1, points, 3).astype(np.float32)
    found = Detections(boxes, table[:, end] if width > end else None, ids, extras)
    image = Image(name.rpartition(".")[0].removeprefix("labels/") + ".jpg", "", 0, 0)
    return _part(rows.path, [image], found, np.zeros(len(found), np.int64), rows.lines, width > end)


def _faces(file: Path) -> Labels:
    blocks = read_blocks(file)
    values, width = blocks.values, blocks.values.shape[1]
    if width == 6:
        found = Detections(ellipse_boxes(values[:, :5]), values[:, 5], None, {"ellipse": values[:, :5]})
    elif width in (4, 5):
        found = Detections(corners(values[:, :4]), values[:, 4] if width == 5 else None)
    else:
        raise InputError(f"{file}:{blocks.lines[0]}: a detection is left, top, width, height and score; or an ellipse.")
    return _part(file, [Image(name, "", 0, 0) for name in blocks.names], found, blocks.owners, blocks.lines, width > 4)
