"""Lining detections up with the truth, or with each other, by image and by class."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..boxes.detections import Array, Detections, DetectionSet
from ..errors import InputError, suggest
from .dataset import Category, Dataset, Image, Problem
from .detection_readers import DetectionFile
from .merging import unite_classes
from .placing import NOMINAL_SIZE
from .readers.faces import FACE
from .readers.labels import class_key, counted, relabel, some
from .readers.mot import PERSON
from .readers.tree import NameIndex, split_of_folder

MERGED = (Category(1, "object"),)
UNKNOWN = -1
FAR = 0.1  # of an image's side


@dataclass(frozen=True, eq=False)
class Aligned:
    """One `DetectionSet` per file, each with an entry for every image, in pixels, and labels into `classes`."""

    images: tuple[Image, ...]
    classes: tuple[Category, ...]
    detections: tuple[DetectionSet, ...]
    problems: tuple[Problem, ...]  # warnings to show


def align_to_truth(
    truth: Dataset, files: Sequence[DetectionFile], *, split: str | None = None, merge_classes: bool = False
) -> tuple[Dataset, Aligned]:
    """The truth to score against, cut to `split` and with its classes merged if asked; and the detections."""
    splits = sorted({image.split for image in truth.images})
    if split is not None and split not in splits:
        raise InputError(f'The truth has no split "{split}". {suggest(split, splits)}')
    wanted = np.flatnonzero([split in (None, image.split) for image in truth.images])
    problems = [problem for file in files for problem in file.problems]
    sets = []
    for file in files:
        places = _match_images(file, truth.images, split, by_frame=truth.format == "mot")
        problems += _image_problems(file, places, truth.images, wanted)
        table = np.zeros(max(1, len(file.classes)), np.int64)
        if not merge_classes:
            table = _match_classes(file, truth.classes, numbered_by_place=truth.format != "yolo")
            problems += _class_problems(file, table, truth)
        if truth.format == "yolo" and not file.relative:
            _require_images(file, [truth.images[place] for place in places if place != UNKNOWN])
        sets.append(_arrange(file, places, table, truth.images).take(wanted))
        problems += _misplaced(file, sets[-1], truth.sizes[wanted])
    truth = truth.take(wanted)
    if merge_classes:
        merged = replace(truth.truth, flat=relabel(truth.truth.flat, [0] * len(truth.classes)))
        labelled = np.asarray(truth.labelled.all(axis=1, keepdims=True))
        if partly := int((truth.labelled.any(axis=1) & ~labelled[:, 0]).sum()):
            message = f"Not scored with classes merged: {counted(partly, 'image')} where only some are labelled."
            problems.append(Problem("partly_labelled", str(files[0].path), message))
        truth = replace(truth, classes=MERGED, truth=merged, labelled=labelled)
    return truth, Aligned(truth.images, truth.classes, tuple(sets), tuple(problems))


def align_files(files: Sequence[DetectionFile], *, merge_classes: bool = False) -> Aligned:
    """Over every image that any file has. Where all hold shares of the image, as YOLO does, sizes are nominal."""
    images: list[Image] = []
    places: dict[DetectionFile, Array] = {}
    problems = [problem for file in files for problem in file.problems]
    for file in sorted(files, key=lambda file: (file.images_by != "name", file.relative)):
        found = _match_images(file, images, None, by_frame=any(one.format == "mot" for one in files))
        if images and file.images and (found == UNKNOWN).all():
            raise InputError(
                f"{file.path}: shares no image with the other detections. It has {_names(file.images)}, and they have "
                f"{_names(images)}. Fuse detections of the same images."
            )
        for index, image in enumerate(file.images):
            if found[index] == UNKNOWN:
                found[index] = len(images)
                images.append(image)
            elif not images[found[index]].width:
                images[found[index]] = replace(images[found[index]], width=image.width, height=image.height)
        places[file] = found
    if all(file.relative or not len(file.detections.flat) for file in files):
        images = [one if one.width else replace(one, width=NOMINAL_SIZE[0], height=NOMINAL_SIZE[1]) for one in images]

    named = [file.classes for file in files if file.classes_named]
    numbered = sorted({category for file in files for category in file.classes}, key=lambda category: category.id)
    implied = {"mot": PERSON, "faces": FACE}.get(files[0].format, MERGED)
    classes = MERGED if merge_classes else unite_classes(named) if named else tuple(numbered) or implied
    tables = [
        np.zeros(max(1, len(file.classes)), np.int64) if merge_classes else _match_classes(file, classes, bool(named))
        for file in files
    ]
    own = [set(table.tolist()) for table in tables]
    for index, file in enumerate(files):
        others = set().union(*own[:index], *own[index + 1 :])
        if others and len(file.detections.flat) and not own[index] & others:
            raise _mismatch(file, [classes[label] for label in sorted(others)], "the other files have")
    sets = [_arrange(file, places[file], table, images) for file, table in zip(files, tables, strict=True)]
    return Aligned(tuple(images), classes, tuple(sets), tuple(problems))


def _match_images(file: DetectionFile, images: Sequence[Image], split: str | None, by_frame: bool) -> Array:
    """[the file's images] each one's place among `images`, or `UNKNOWN`."""
    by_id = defaultdict(list)
    for place, image in enumerate(images):
        stem = Path(image.name).stem
        # A data set with no ids is matched as COCO converters number it: by the file's name.
        by_id[_id_key(stem if image.id is None else image.id)].append(place)
    options: list[list[int]] = [[]]
    if file.images_by == "name":
        options = _by_name(file.images, images)
    if not any(options):
        numbered = file.images_by == "id" or by_frame or all(image.name == str(image.id) for image in images)
        keys = [image.id if numbered and image.id is not None else image.name for image in file.images]
        options = [by_id.get(_id_key(key), []) for key in keys]
    if not any(options) and file.images_by == "id" and all(isinstance(image.id, str) for image in file.images):
        options = _by_name(file.images, images)  # some tools write the file's name as its id
    places = []
    for image, found in zip(file.images, options, strict=True):
        found = [place for place in found if images[place].split == split] or found
        if len(found) > 1:
            raise InputError(
                f'{file.path}: the image "{image.name}" could be {images[found[0]].name} or {images[found[1]].name}. '
                "Choose one split with --split, or name the images with their folders."
            )
        places.append(found[0] if found else UNKNOWN)
    return np.array(places, np.int64)


def _id_key(key: int | str) -> str:
    return str(key).lstrip("0") if str(key).isdecimal() else str(key)


def _by_name(own: Sequence[Image], images: Sequence[Image]) -> list[list[int]]:
    indexes = NameIndex([image.name for image in images]), NameIndex([image.path for image in images])
    matches = []
    for image in own:
        found, fit = max((index.matches(image.name) for index in indexes), key=lambda one: (one[1], -len(one[0])))
        side = split_of_folder(image.name)  # train/1.jpg is not val/1.jpg
        if side and fit == 1:
            found = [
                place for place in found if split_of_folder("/".join(Path(images[place].path).parts[-3:])) in ("", side)
            ]
        matches.append((found, fit))
    best: dict[int, int] = {}
    for found, fit in matches:
        for place in found:
            best[place] = max(fit, best.get(place, 0))
    return [[place for place in found if best[place] == fit] for found, fit in matches]


def _names(images: Sequence[Image]) -> str:
    return some([image.name for image in images])


def _image_problems(file: DetectionFile, places: Array, images: Sequence[Image], wanted: Array) -> list[Problem]:
    unknown = [image for image, place in zip(file.images, places, strict=True) if place == UNKNOWN]
    if file.images and not np.isin(places, wanted).any():
        raise InputError(
            f"{file.path}: none of its images ({_names(file.images)}) is among those to score "
            f"({_names([images[place] for place in wanted])}). Check that the files and the split belong together."
        )
    known = places[places != UNKNOWN]
    if len(np.unique(known)) < len(known):
        place = int(np.bincount(known).argmax())
        names = _names([file.images[index] for index in np.flatnonzero(places == place).tolist()])
        raise InputError(f"{file.path}: {names} all stand for the truth's {images[place].name}. Keep one of them.")
    problems = []
    if resized := int((_scales(file, places, images) != 1).any(axis=1).sum()):
        message = f"It states another size than the truth for {counted(resized, 'image')}. Their boxes were scaled."
        problems.append(Problem("resized_image", str(file.path), message))
    if unknown:
        message = f"The truth lacks {counted(len(unknown), 'image')} ({_names(unknown)}), which are not scored."
        problems.append(Problem("unknown_images", str(file.path), message))
    if (absent := int((~np.isin(wanted, places)).sum())) > len(wanted) / 5:
        message = (
            f"It has nothing for {absent:,} of the truth's {len(wanted):,} images, whose objects count as missed. "
            "To score one split, use --split."
        )
        problems.append(Problem("images_without_detections", str(file.path), message))
    return problems


def _misplaced(file: DetectionFile, found: DetectionSet, sizes: Array) -> list[Problem]:
    """Columns in another order still give boxes, but many of them hang far over the edge."""
    frames, boxes = sizes[found.image_of_row], found.flat.boxes
    far = ((boxes[:, :2] < -FAR * frames) | (boxes[:, 2:] > (1 + FAR) * frames)).any(axis=1) & frames.all(axis=1)
    if far.sum() <= max(2, len(boxes) / 5):
        return []
    message = (
        f"{far.sum():,} of its {len(boxes):,} boxes reach far outside their image. Check the order of the columns, "
        "whether they give corners or width and height, and the size of the images that were detected on."
    )
    return [Problem("detections_outside", str(file.path), message)]


def _require_images(file: DetectionFile, images: Sequence[Image]) -> None:
    if missing := [image for image in images if not image.digest]:
        raise InputError(
            f"{file.path}: its boxes are in pixels, but the truth's are shares of images that are missing "
            f"({_names(missing)}). Put the images beside the labels."
        )


def _match_classes(file: DetectionFile, classes: Sequence[Category], numbered_by_place: bool) -> Array:
    """[the file's classes] each one's label among `classes`, or `UNKNOWN`."""
    used = np.unique(file.detections.flat.labels)
    if not file.classes:
        if len(classes) > 1 and len(used):
            raise _mismatch(file, classes)
        return np.zeros(1, np.int64)
    names = {class_key(category.name): label for label, category in enumerate(classes)}
    names |= {category.name: label for label, category in enumerate(classes)}
    table = np.array([names.get(one.name, names.get(class_key(one.name), UNKNOWN)) for one in file.classes], np.int64)
    if file.classes == tuple(classes):
        table = np.arange(len(classes))
    by_id = not file.classes_named and (file.format != "csv" or (table[used] == UNKNOWN).any())
    if by_id:
        # YOLO numbers classes by their place in the list, from 0, whatever ids the truth gives them.
        by_place = file.format == "yolo" and numbered_by_place
        ids = {label if by_place else category.id: label for label, category in enumerate(classes)}
        table = np.array([ids.get(category.id, UNKNOWN) for category in file.classes], np.int64)
    # One unknown number suggests that all are shifted; an unknown name is just another class.
    unknown = table[used] == UNKNOWN
    if len(used) and (unknown.any() if by_id else unknown.all()):
        raise _mismatch(file, classes)
    return table


def _mismatch(file: DetectionFile, classes: Sequence[Category], other: str = "the truth has") -> InputError:
    def listed(categories: Sequence[Category]) -> str:
        return some([one.name if one.name == str(one.id) else f"{one.name} (id {one.id})" for one in categories], 5)

    used = [file.classes[label] for label in np.unique(file.detections.flat.labels)] if file.classes else []
    return InputError(
        f"{file.path}: the classes do not match. It has {listed(used) or 'none'}, and {other} {listed(classes)}. "
        "Use --merge-classes to treat all as one class, or make them agree."
    )


def _class_problems(file: DetectionFile, table: Array, truth: Dataset) -> list[Problem]:
    labels = file.detections.flat.labels
    problems = []
    if lost := int((table[labels] == UNKNOWN).sum()):
        names = some([file.classes[label].name for label in np.unique(labels) if table[label] == UNKNOWN], 5)
        message = f"Not scored: {counted(lost, 'detection')} of classes that the truth lacks ({names})."
        problems.append(Problem("unknown_classes", str(file.path), message))
    present = len(np.unique(truth.objects.flat.labels))
    if len(np.unique(labels)) == 1 and present > 1:
        message = f"It has one class, and the truth {present}. For a class-agnostic detector, use --merge-classes."
        problems.append(Problem("one_class", str(file.path), message))
    return problems


def _scales(file: DetectionFile, places: Array, images: Sequence[Image]) -> Array:
    """[the file's images, 2] from the size that it states to the real one. Sides that are swapped mean no scaling."""
    scales = np.ones((len(places), 2))
    for index, (own, place) in enumerate(zip(file.images, places.tolist(), strict=True)):
        if place != UNKNOWN and not file.relative and own.width and images[place].width:
            scales[index] = 1 if own.size[::-1] == images[place].size else np.divide(images[place].size, own.size)
    return scales


def _scaled(rows: Detections, factors: Array) -> Detections:
    """By `factors` [N, 2] along x and y."""
    extras = dict(rows.extras)
    if "keypoints" in extras:
        extras["keypoints"] = extras["keypoints"].copy()
        extras["keypoints"][..., :2] *= factors[:, None]
    return Detections(rows.boxes * np.tile(factors, 2), rows.scores, rows.labels, extras)


def _arrange(file: DetectionFile, places: Array, table: Array, images: Sequence[Image]) -> DetectionSet:
    flat, owners = file.detections.flat, places[file.detections.image_of_row]
    if ((scales := _scales(file, places, images)) != 1).any():
        flat = _scaled(flat, scales[file.detections.image_of_row])
    labels = table[flat.labels]
    rows = np.flatnonzero((owners != UNKNOWN) & (labels != UNKNOWN))
    rows = rows[np.argsort(owners[rows], kind="stable")]
    flat, owners = flat.but(labels=labels)[rows], owners[rows]
    if file.relative:
        sizes = np.array([image.size for image in images], np.float64).reshape(-1, 2)[owners]
        if not sizes.all():
            raise InputError(
                f"{file.path}: its boxes are shares of the image, and nothing gives the size of "
                f"{images[owners[sizes.all(axis=1).argmin()]].name}. Supply the images, or detections in pixels."
            )
        flat = _scaled(flat, sizes)
    return DetectionSet.from_counts(flat, np.bincount(owners, minlength=len(images)))
