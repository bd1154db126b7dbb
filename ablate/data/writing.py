"""Writing detections for other tools, and any data set as COCO."""

import csv
import io
import json
import re
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec
import numpy as np

from ..boxes.detections import Array, Detections, DetectionSet
from ..boxes.skeletons import SKELETONS
from ..errors import InputError
from .dataset import Category, Image
from .formulas import defused
from .pixels import IMAGE_SUFFIXES

YOLO_MARK = ".ablate"  # lists the files that were written into a folder; only those may be replaced
_FORMATS = ".json for COCO, .csv, .txt for MOT, or a folder with no extension for YOLO"


def check_output(path: str | Path) -> None:
    """Refuses a path that `write_detections` would refuse, so that a command can do so before its work."""
    path = Path(path)
    if path.is_dir():
        ours = (path / YOLO_MARK).read_bytes().split(b"\0") if (path / YOLO_MARK).is_file() else []
        if not _files_in(path) <= set(ours):
            raise InputError(f"{path}: the folder holds other files, perhaps labels. Give a new or empty one.")
    elif path.suffix.lower() not in _WRITERS and (path.suffix or path.exists()):
        raise InputError(f"{path}: cannot tell the format from the name. Use {_FORMATS}.")


def write_detections(
    path: str | Path, images: Sequence[Image], classes: Sequence[Category], detections: DetectionSet
) -> None:
    """The suffix chooses the format: .json (a whole COCO file), .csv, .txt (MOT), or none (a folder of YOLO text)."""
    path = Path(path)
    check_output(path)
    with replacing(path) as partial:
        if path.is_dir() or not path.suffix:
            _write_yolo(partial, images, classes, detections)
        else:
            partial.write_bytes(_WRITERS[path.suffix.lower()](images, classes, detections))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A place for a file or folder, which takes that of `path` only once it is whole."""
    target = path.resolve()
    work = target.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        work.mkdir(parents=True)
        yield work / "new"
        if target.is_dir() and (work / "new").is_dir():
            target.rename(work / "old")
        (work / "new").replace(target)
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}.") from error
    finally:
        shutil.rmtree(work, ignore_errors=True)


def inside(name: str) -> str:
    """An image's name as a path that stays within a folder, whatever someone's label file called it."""
    parts = re.sub("[:\0]", "", name).replace("\\", "/").split("/")
    return "/".join(part for part in parts if part.strip(".")) or "image"


def xywh(boxes: Array) -> Array:
    """In float64, where the subtraction is exact, so that reading gives the same corners back."""
    return np.hstack([boxes[:, :2], boxes[:, 2:].astype(np.float64) - boxes[:, :2]])


def image_ids(images: Sequence[Image]) -> list[Any]:
    """The user's own, where every image has a different one; otherwise counted from 1."""
    own = [image.id for image in images]
    return own if None not in own and len(set(map(str, own))) == len(own) else list(range(1, len(images) + 1))


def coco_entries(images: Sequence[Image], classes: Sequence[Category], boxes: DetectionSet) -> dict[str, list[Any]]:
    """A COCO file's content, with one annotation per row."""
    ids, flat = image_ids(images), boxes.flat
    rows = zip(boxes.image_of_row.tolist(), flat.labels.tolist(), xywh(flat.boxes).tolist(), strict=True)
    annotations = [
        {"id": number, "image_id": ids[image], "category_id": classes[label].id, "bbox": box}
        | {"area": box[2] * box[3], "iscrowd": 0}
        for number, (image, label, box) in enumerate(rows, 1)
    ]
    for extra, key in (("keypoints", "keypoints"), ("track", "track_id"), ("ellipse", "ellipse")):
        if extra in flat.extras and len(flat):
            values = flat.extras[extra]
            for entry, value in zip(
                annotations, (values.reshape(len(flat), -1) if values.ndim > 1 else values).tolist(), strict=True
            ):
                entry[key] = value
    return {
        "images": [
            {"id": number, "file_name": image.name, "width": image.width, "height": image.height}
            for number, image in zip(ids, images, strict=True)
        ],
        "categories": [{"id": category.id, "name": category.name} for category in classes],
        "annotations": annotations,
    }


def encode_coco(content: dict[str, list[Any]]) -> bytes:
    # Names may hold bytes that are not UTF-8, which only the standard encoder can escape.
    return msgspec.json.encode(content | {"info": {}, "images": msgspec.Raw(json.dumps(content["images"]))})


def _coco(images: Sequence[Image], classes: Sequence[Category], detections: DetectionSet) -> bytes:
    content = coco_entries(images, classes, detections)
    for entry, score in zip(content["annotations"], detections.flat.scores.tolist(), strict=True):
        entry["score"] = score
    return encode_coco(content)


def _csv(images: Sequence[Image], classes: Sequence[Category], detections: DetectionSet) -> bytes:
    flat, text = detections.flat, io.StringIO()
    names, class_names = [defused(image.name) for image in images], [defused(one.name) for one in classes]
    rows = zip(
        detections.image_of_row.tolist(), flat.boxes.tolist(), flat.labels.tolist(), flat.scores.tolist(), strict=True
    )
    # A spreadsheet set to split at semicolons or tabs must not find a formula after one.
    risky = any(mark in name for name in names + class_names for mark in ";\t")
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC if risky else csv.QUOTE_MINIMAL)
    writer.writerow(["image_name", "x1", "y1", "x2", "y2", "class", "score", "class_id"])
    writer.writerows(
        [names[image], *box, class_names[label], score, classes[label].id] for image, box, label, score in rows
    )
    return text.getvalue().encode(errors="replace")


def _mot(images: Sequence[Image], classes: Sequence[Category], detections: DetectionSet) -> bytes:
    flat = detections.flat
    if len(np.unique(flat.labels)) > 1:
        raise InputError("MOT text has no classes, and these detections have several. Write .json or .csv.")
    stems = [PurePosixPath(image.name).stem for image in images]
    frames = [int(stem) if stem.isdecimal() else image.id for image, stem in zip(images, stems, strict=True)]
    if len(set(frames)) < len(frames) or not all(isinstance(frame, int) and frame > 0 for frame in frames):
        raise InputError("MOT text holds the frames of one sequence, and these images are not. Write .json or .csv.")
    boxes = xywh(flat.boxes) + np.array([1, 1, 0, 0])  # pixels count from 1
    tracks = flat.extras.get("track", np.full(len(flat), -1))
    rows = zip(detections.image_of_row.tolist(), tracks.tolist(), boxes.tolist(), flat.scores.tolist(), strict=True)
    lines = (
        f"{frames[image]},{track},{x},{y},{w},{h},{score},-1,-1,-1\n" for image, track, (x, y, w, h), score in rows
    )
    return "".join(lines).encode()


def _write_yolo(folder: Path, images: Sequence[Image], classes: Sequence[Category], detections: DetectionSet) -> None:
    folder.mkdir()
    # A class's number is its line in classes.txt. Classes that have only numbers keep them.
    numbers = np.array([category.id for category in classes])
    if any(category.name != str(category.id) for category in classes):
        numbers = np.arange(len(classes))
        (folder / "classes.txt").write_text("".join(f"{category.name}\n" for category in classes), encoding="utf-8")
    for image, found in zip(images, detections, strict=True):
        file = folder / inside(image.name)
        file = file.with_suffix(".txt") if file.suffix.lower() in IMAGE_SUFFIXES else file.with_name(f"{file.name}.txt")
        if file.exists():
            raise InputError(f"YOLO text cannot tell {image.name} from another of that stem. Write .json or .csv.")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(_yolo_rows(image, found.but(labels=numbers[found.labels])), encoding="utf-8")

    (folder / YOLO_MARK).write_bytes(b"\0".join(sorted(_files_in(folder))))


def _files_in(folder: Path) -> set[bytes]:
    return {bytes(file.relative_to(folder)) for file in folder.rglob("*") if not file.is_dir()} - {YOLO_MARK.encode()}


def _yolo_rows(image: Image, found: Detections) -> str:
    if len(found) and not all(image.size):
        raise InputError(f"YOLO text needs the size of {image.name}, which nothing gives. Write .json or .csv.")
    boxes = xywh(found.boxes)
    boxes[:, :2] += boxes[:, 2:] / 2
    columns = [boxes / (image.size * 2), found.scores[:, None]]
    if (points := found.extras.get("keypoints")) is not None and points.shape[1] in SKELETONS:
        columns.insert(1, (points / (*image.size, 1)).reshape(-1, 3 * points.shape[1]))
    rows = zip(found.labels.tolist(), np.hstack(columns).tolist(), strict=True)
    return "".join(f"{label} {' '.join(map(str, values))}\n" for label, values in rows)


_WRITERS: dict[str, Callable[[Sequence[Image], Sequence[Category], DetectionSet], bytes]] = {
    ".json": _coco,
    ".csv": _csv,
    ".txt": _mot,
}
