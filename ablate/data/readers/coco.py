"""COCO JSON: boxes, masks, keypoints and crowd regions. CrowdPose and most labelling tools write it too."""

from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from ...boxes.detections import Array, Detections
from ...errors import InputError
from ..dataset import Category, Image, Problem
from .labels import CLIP, Labels, corners, counted, in_shares, join_rows, objects_array
from .text import decode_json, read_bytes, refuse_rows
from .tree import Tree, clean_name, split_of_folder

Id = int | str
Box = tuple[float, float, float, float]
CHUNK = 20_000  # annotations held as Python objects at a time
NO_BOX = (np.nan,) * 4


class CocoImage(msgspec.Struct):
    id: Id
    file_name: str = ""
    width: float | None = None
    height: float | None = None
    video_id: Id | None = None

    @property
    def name(self) -> str:
        return clean_name(self.file_name) or str(self.id)

    @property
    def size(self) -> tuple[int, int]:
        width, height = self.width or 0, self.height or 0
        return (round(width), round(height)) if 0 < width < 2**31 and 0 < height < 2**31 else (0, 0)


class CocoCategory(msgspec.Struct):
    id: int
    name: str | int | None = None
    supercategory: str | int | None = None

    @property
    def category(self) -> Category:
        return Category(self.id, str(self.id if self.name is None else self.name).strip())


class Rle(msgspec.Struct):
    size: tuple[int, int]
    counts: str | list[int]


class Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: int
    bbox: tuple[float, ...] | None = None
    area: float | None = None
    iscrowd: bool | int | None = None
    score: float | None = None
    segmentation: list[list[float] | float] | Rle | None = None
    keypoints: list[float] | None = None
    vbox: Box | None = None
    hbox: Box | None = None
    head_ignore: bool | int | None = None
    track_id: Id | None = None
    ellipse: tuple[float, float, float, float, float] | None = None


class CocoFile(msgspec.Struct):
    images: list[CocoImage]
    categories: list[CocoCategory] = []
    annotations: list[msgspec.Raw] | None = None


def read_coco(path: Path, tree: Tree) -> Labels:
    data = read_bytes(path)
    if data[:100].lstrip().startswith(b"["):
        raise InputError(
            f"{path}: this is a list, such as detections or Label Studio's own JSON. "
            'Labels need a COCO file, with "images", "categories" and "annotations".'
        )
    file = decode_json(data, CocoFile, path)
    # pycocotools takes images in the order of their ids, and that decides ties between scores.
    listed = sorted(file.images, key=lambda image: (isinstance(image.id, str), image.id))
    image_index = index_by_id([image.id for image in listed], "image", path)
    categories = sorted(file.categories, key=lambda category: category.id)
    class_index = index_by_id([category.id for category in categories], "category", path)

    parts, owners, lines = [], [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    tracks: dict[Id, int] = {}
    for chunk, chunk_lines in annotation_chunks(data, file.annotations or [], path):
        owners.append(look_up(column(chunk, "image_id"), image_index, "image", path, chunk_lines))
        labels = look_up(column(chunk, "category_id"), class_index, "category", path, chunk_lines)
        parts.append(_rows(chunk, tracks, path, chunk_lines).but(labels=labels))
        lines.append(chunk_lines)
    rows = join_rows(parts)

    # Roboflow lists the project itself as a category, the parent of the real ones.
    parents = {one.supercategory for one in categories if one.supercategory != one.name}
    used = np.bincount(rows.labels, minlength=len(categories)) > 0
    names = [one.name for one in categories]
    placeholder = [
        one.supercategory == "none" and (one.name in parents or names.count(one.name) > 1) for one in categories
    ]
    real = used | ~np.array(placeholder, bool)

    split = tree.split_of_file(path)
    paths = tree.locate([image.name for image in listed], [path] * len(listed))
    images = [
        Image(
            image.name,
            found,
            *image.size,
            id=image.id,
            split=split or split_of_folder(image.name),
            group="" if image.video_id is None else f"{CLIP}{split} {image.video_id}",
        )
        for image, found in zip(listed, paths, strict=True)
    ]
    note = f"It lists {counted(len(images), 'image')} and no annotations. They count as unlabelled, not as empty."
    return Labels(
        format="coco",
        classes=tuple(one.category for one, keep in zip(categories, real, strict=True) if keep),
        images=images,
        files=[path] * len(images),
        rows=rows.but(labels=(np.cumsum(real) - 1)[rows.labels]),
        owners=np.concatenate(owners),
        lines=np.concatenate(lines),
        relative=in_shares(rows.boxes),
        labelled=len(rows) > 0,
        problems=[] if len(rows) else [Problem("unlabelled_images", str(path), note)],
    )


def annotation_chunks(
    data: bytes, entries: Sequence[msgspec.Raw], path: Path
) -> Iterator[tuple[list[Annotation], Array]]:
    """The entries decoded, a few at a time, with the line on which each starts."""
    lines = _lines(data, entries)
    for start in range(0, len(entries), CHUNK):
        chunk, chunk_lines = entries[start : start + CHUNK], lines[start : start + CHUNK]
        try:
            yield decode_json(b"[" + b",".join(chunk) + b"]", list[Annotation], path), chunk_lines
        except InputError:
            for number, (entry, line) in enumerate(zip(chunk, chunk_lines, strict=True), start + 1):
                try:
                    decode_json(entry, Annotation, path, line)
                except InputError as error:
                    raise InputError(f"{error} It is annotation number {number}.") from error
            raise


def _lines(data: bytes, entries: Sequence[msgspec.Raw]) -> Array:
    lines = np.ones(len(entries), np.int64)
    if data.find(b"\n", 0, -2) >= 0:
        position, line = 0, 1
        for index, entry in enumerate(entries):
            found = data.find(entry, position)
            lines[index] = line = line + data.count(b"\n", max(position - 1, 0), found)
            position = found + 1
    return lines


def column(chunk: Sequence[Annotation], field: str) -> list[Any]:
    return list(map(attrgetter(field), chunk))


def index_by_id(ids: Sequence[Id], noun: str, path: Path) -> dict[Id, int]:
    """Knows 7 and "7" alike, as some tools mix them."""
    index: dict[Id, int] = {}
    for place, one in enumerate(ids):
        if str(one) in index:
            raise InputError(f"{path}: the {noun} id {one} is given twice. Give each {noun} its own.")
        index[one] = index[str(one)] = place
        if isinstance(one, str) and one.isdecimal() and len(one) < 19:
            index.setdefault(int(one), place)
    return index


def look_up(ids: Sequence[Id], index: dict[Id, int], noun: str, path: Path, lines: Array) -> Array:
    found = np.fromiter(map(index.get, ids, repeat(-1)), np.int64, len(ids))
    unknown = ids[int(found.argmin())]
    rule = f"an annotation has the {noun} id {unknown}, which the file does not list. Add that {noun}, or correct it."
    refuse_rows(found < 0, path, lines, rule)
    return found


def boxes_of(chunk: Sequence[Annotation], path: Path, lines: Array) -> Array:
    """[N, 4] xyxy. An annotation with polygons or keypoints and no box gets the box around them."""
    boxes = [one.bbox or _box_around(one) for one in chunk]
    rule = 'an annotation needs a "bbox" of four numbers: x, y, width, height.'
    refuse_rows(np.fromiter(map(len, boxes), np.int64, len(boxes)) != 4, path, lines, rule)
    return corners(np.fromiter(chain.from_iterable(boxes), np.float64, 4 * len(boxes)))


def _box_around(annotation: Annotation) -> list[float]:
    outline, keypoints = _outline(annotation), annotation.keypoints
    if isinstance(outline, list):
        points = np.concatenate(outline)
    elif keypoints and len(keypoints) % 3 == 0:
        points = np.reshape(keypoints, (-1, 3))[:, :2]
    else:
        return []
    return [*points.min(axis=0), *np.ptp(points, axis=0)]


def _outline(annotation: Annotation) -> list[Array] | dict[str, object] | None:
    shape = annotation.segmentation
    if isinstance(shape, Rle):
        return {"size": list(shape.size), "counts": shape.counts}
    if not shape:
        return None
    polygons: list[Any] = [part for part in shape if isinstance(part, list)] or [shape]
    return [np.reshape(part, (-1, 2)) for part in polygons if len(part) >= 6 and len(part) % 2 == 0] or None


def keypoints_of(chunk: Sequence[Annotation], path: Path, lines: Array) -> Array:
    """[N, K, 3], with zeros after a class's last keypoint."""
    lengths = np.array([len(one.keypoints or ()) for one in chunk])
    rule = '"keypoints" must hold x, y and visibility for each point, and at most 1,000 points.'
    refuse_rows((lengths % 3 != 0) | (lengths > 3000), path, lines, rule)
    points = np.zeros((len(chunk), lengths.max()), np.float32)
    for row in np.flatnonzero(lengths).tolist():
        points[row, : lengths[row]] = chunk[row].keypoints
    return points.reshape(len(chunk), -1, 3)


def _rows(chunk: Sequence[Annotation], tracks: dict[Id, int], path: Path, lines: Array) -> Detections:
    boxes = boxes_of(chunk, path, lines)
    extras = {
        "ignore": np.array(column(chunk, "iscrowd"), bool),
        "area": np.array(column(chunk, "area"), np.float64),
    }
    if any(column(chunk, "segmentation")):
        extras["mask"] = objects_array([_outline(one) for one in chunk])
    if any(column(chunk, "keypoints")):
        extras["keypoints"] = keypoints_of(chunk, path, lines)
    if any(column(chunk, "vbox")):
        visible = corners([one.vbox or NO_BOX for one in chunk])
        extras["visible"] = np.where(np.isnan(visible), boxes, visible).astype(np.float32)
    if any(column(chunk, "hbox")):
        extras["head"] = corners([one.hbox or NO_BOX for one in chunk]).astype(np.float32)
        extras["head_ignore"] = np.array([bool(one.head_ignore) for one in chunk])
    if set(column(chunk, "track_id")) != {None}:
        extras["track"] = np.array([track_number(one.track_id, tracks) for one in chunk], np.int64)
    return Detections(boxes, extras=extras)


def track_number(track: Id | None, named: dict[Id, int]) -> int:
    """The user's own number, or one past any such for a track with a name; -1 for none."""
    if isinstance(track, int) and abs(track) < 2**40:
        return track
    return -1 if track is None else named.setdefault(track, 2**40 + len(named))
