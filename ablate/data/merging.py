"""Several data sets as one: the label files of a source, or the sources of a study."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..boxes.detections import Detections, DetectionSet
from .classes import class_table
from .dataset import Category, Dataset, Image
from .readers.labels import class_key, join_rows, relabel


def unite_classes(lists: Sequence[Sequence[Category]]) -> tuple[Category, ...]:
    """By name, in the order met. A class keeps its id unless an earlier class has taken it."""
    if all(one == lists[0] for one in lists):
        return tuple(lists[0])
    everything = [category for one in lists for category in one]
    spare = max(category.id for category in everything)
    united: dict[str, Category] = {}
    taken = set()
    for category in everything:
        if (key := class_key(category.name)) not in united:
            if category.id in taken:
                spare += 1
            united[key] = replace(category, id=spare) if category.id in taken else category
            taken.add(category.id)
    return tuple(united.values())


def with_classes(dataset: Dataset, classes: tuple[Category, ...]) -> Dataset:
    """The same data under a list that holds its classes. The added ones are not labelled in it."""
    table = class_table(dataset.classes, classes)
    labelled = np.zeros((len(dataset), len(classes)), bool)
    labelled[:, table] = dataset.labelled
    truth = replace(dataset.truth, flat=relabel(dataset.truth.flat, table))
    return replace(dataset, classes=classes, truth=truth, labelled=labelled)


def no_boxes(images: int) -> DetectionSet:
    flat = Detections(np.empty((0, 4)), extras={"ignore": np.empty(0, bool), "area": np.empty(0)})
    return DetectionSet.from_counts(flat, np.zeros(images, np.int64))


def merge(parts: Sequence[Dataset], prefixes: Sequence[str]) -> Dataset:
    """An image whose name another has too gets its part's prefix."""
    classes = unite_classes([part.classes for part in parts])
    parts = [with_classes(part, classes) for part in parts]
    heads = heads_labelled = None
    if any(part.heads is not None for part in parts):
        heads = _join([no_boxes(len(part)) if part.heads is None else part.heads for part in parts])
        heads.flat.extras.pop("area", None)
        heads_labelled = np.concatenate(
            [np.zeros(len(part), bool) if part.heads_labelled is None else part.heads_labelled for part in parts]
        )
    return Dataset(
        "+".join(dict.fromkeys(part.format for part in parts)),
        classes,
        _named_apart(parts, prefixes),
        _join([part.truth for part in parts]),
        np.concatenate([part.labelled for part in parts]),
        heads,
        heads_labelled,
        tuple(problem for part in parts for problem in part.problems),
    )


def _join(sets: Sequence[DetectionSet]) -> DetectionSet:
    return DetectionSet.from_counts(join_rows([one.flat for one in sets]), np.concatenate([one.counts for one in sets]))


def _named_apart(parts: Sequence[Dataset], prefixes: Sequence[str]) -> tuple[Image, ...]:
    uses = Counter(image.name for part in parts for image in part.images)
    images, given = [], Counter[str]()
    for part, prefix in zip(parts, prefixes, strict=True):
        for image in part.images:
            # In a COCO copy, one source's a.jpg lies at images/a.jpg, which may be the name of another's.
            namesakes = (f"images/{image.name}", image.name.removeprefix("images/")) if prefix else ()
            if uses[image.name] > 1 or any(name in uses and name != image.name for name in namesakes):
                folder = prefix or image.split or image.path.replace("\\", "/").split("/")[-2]
                name = f"{folder}/{image.name}"
                given[name] += 1
                unique = given[name] == 1 and name not in uses
                image = replace(image, name=name if unique else f"{folder}-{given[name]}/{image.name}")
            images.append(image)
    return tuple(images)
