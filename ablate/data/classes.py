"""Which classes a source has: catching mistyped names, and keeping to those that it says it labels."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import compress

import numpy as np

from ..boxes.detections import Array
from .dataset import ALL_CLASSES, Category, Dataset, Problem
from .readers.labels import Labels, class_key, classes_named, counted, relabel

COMMON = 5  # images that a class needs before a lone name counts as its misspelling


def settle_typos(parts: Sequence[Labels], meant: Collection[str]) -> None:
    """Finds classes seen in one image whose name is nearly that of a common class.

    Where no list declares the classes, such boxes become ignore regions. Guessing their class could be wrong, and a
    class that no detector can learn would take an equal share of the mean AP.
    """
    seen: dict[str, int] = {}
    for part in parts:
        width = len(part.classes) + 1
        pairs = np.unique(part.owners * width + part.rows.labels % width)
        for category, images in zip(part.classes, np.bincount(pairs % width, minlength=width), strict=False):
            seen[category.name] = seen.get(category.name, 0) + images
    common = sorted((name for name in seen if seen[name] >= COMMON), key=lambda name: -seen[name])[:200]
    lone = [name for name in seen if seen[name] == 1 and name not in meant][:200]
    typos = {name: like for name in lone if (like := next((one for one in common if _misspells(name, one)), None))}
    for part in parts:
        mistyped = [label for label, category in enumerate(part.classes) if category.name in typos]
        for label in mistyped:
            name, rows = part.classes[label].name, np.flatnonzero(part.rows.labels == label)
            if not len(rows):
                continue
            outcome = "It is kept as a class. Correct it"
            if not part.classes_declared:
                outcome = (
                    f"Its {counted(len(rows), 'box')} count as ignore regions. Correct it, or list it in `classes`"
                )
            message = f'The class "{name}" is in one image only, and looks like a typo for "{typos[name]}". {outcome}.'
            file = str(part.files[part.owners[rows[0]]])
            part.problems.append(Problem("class_typo", file, message, int(part.lines[rows[0]])))
        if mistyped and not part.classes_declared:
            ignore = part.rows.extras.get("ignore", False) | np.isin(part.rows.labels, mistyped)
            classes = classes_named(category.name for category in part.classes if category.name not in typos)
            part.rows = relabel(part.rows, class_table(part.classes, classes))
            part.rows.extras["ignore"], part.classes = ignore, classes


def _misspells(name: str, common: str) -> bool:
    name, common = class_key(name), class_key(common)
    if re.sub(r"\d+", "0", name) == re.sub(r"\d+", "0", common):
        return False  # sku_101 and sku_102
    stuck_key = name.startswith(common) and re.search(r"(\D)\1\1", name[len(common) - 1 :])
    swapped = len(name) > 3 and sorted(name) == sorted(common)
    return bool(stuck_key) or swapped or (len(common) > 3 and SequenceMatcher(None, name, common).ratio() >= 0.8)


def class_table(own: Sequence[Category], target: Sequence[Category]) -> Array:
    """[own] each class's label among `target`, by name, or `ALL_CLASSES` where it has none."""
    if tuple(own) == tuple(target):
        return np.arange(len(own))
    index = {class_key(category.name): label for label, category in enumerate(target)}
    return np.array([index.get(class_key(category.name), ALL_CLASSES) for category in own], np.int64)


def among(classes: Sequence[Category], names: Collection[str]) -> Array:
    """[classes] bool."""
    keys = set(map(class_key, names))
    return np.array([class_key(category.name) in keys for category in classes], bool)


def keep_classes(dataset: Dataset, names: Collection[str], place: str) -> Dataset:
    """Leaves out the boxes of all other classes."""
    wanted = among(dataset.classes, names)
    keep = np.append(wanted, True)[dataset.truth.flat.labels]
    truth = dataset.truth.where(keep)
    lost = (dataset.truth.counts - truth.counts).tolist()
    message = f"Left out {counted(sum(lost), 'box')} whose class is not in the source's `classes`."
    return replace(
        dataset,
        classes=tuple(compress(dataset.classes, wanted)),
        images=tuple(
            replace(image, dropped_boxes=image.dropped_boxes + count)
            for image, count in zip(dataset.images, lost, strict=True)
        ),
        truth=replace(truth, flat=relabel(truth.flat, np.cumsum(wanted) - 1)),
        labelled=dataset.labelled[:, wanted],
        problems=dataset.problems + ((Problem("other_classes", place, message),) if sum(lost) else ()),
    )
