"""Whether a study on this data could be trusted."""

import os
import posixpath
from dataclasses import replace

import numpy as np

from ..errors import InputError
from .dataset import Dataset, Problem
from .readers.labels import counted, some
from .remote import Version


def trainable(dataset: Dataset) -> Dataset:
    """The data without the images that cannot be used, which `problems` then counts."""
    place = _place(dataset)
    present = np.array([bool(image.digest) for image in dataset.images], bool)
    labelled = dataset.labelled.any(axis=1)
    if dataset.heads_labelled is not None:
        labelled = labelled | dataset.heads_labelled
    splits = np.array([image.split for image in dataset.images])
    for split in ("train", "val"):
        lost = np.flatnonzero((splits == split) & ~present)
        if len(lost) > (splits == split).sum() / 2:
            raise InputError(
                f"{place}: {len(lost):,} of {(splits == split).sum():,} {split} images are missing or unreadable "
                f"({some([dataset.images[index].name for index in lost])}). Put them in the data set's folder; "
                "`ablate data` lists them all."
            )
    notes = [
        Problem("images_left_out", place, f"Left out {counted(int(out.sum()), 'image')} {reason}.")
        for out, reason in ((~present, "whose file is missing or unreadable"), (present & ~labelled, "with no labels"))
        if out.any()
    ]
    if notes:
        dataset = dataset.take(np.flatnonzero(present & labelled))
    notes += _check_splits(dataset, place)
    return replace(dataset, problems=dataset.problems + tuple(notes))


def _place(dataset: Dataset) -> str:
    """The folder that holds the images."""
    versions = [Version.behind(image.path) for image in dataset.images]
    if versions and all(versions):
        return "s3://" + posixpath.commonpath([f"{one.bucket}/{posixpath.dirname(one.key)}" for one in versions if one])
    try:
        return os.path.commonpath([os.path.dirname(image.path) for image in dataset.images])  # noqa: PTH120
    except ValueError:  # on several drives
        return "The data"


def _check_splits(dataset: Dataset, place: str) -> list[Problem]:
    objects = dataset.objects
    splits = np.array([image.split for image in dataset.images])
    split_of_row = splits[objects.image_of_row]
    for split in ("train", "val"):
        if not (split_of_row == split).any():
            raise InputError(
                f"{place}: there are no {split} boxes. "
                + (
                    f"Label the {split} images, or set `split: auto` on the source to divide the data anew."
                    if len(set(splits)) > 1 or split == "train"
                    else "All images are one group, which no split may divide: add other scenes, or change `group`."
                )
            )
    boxes = objects.flat.boxes
    if (boxes[:, 2:] - boxes[:, :2]).max() <= 1.5:
        raise InputError(f"{place}: no box is larger than a pixel. This format needs pixels, not shares of the image.")
    trained = {image.digest for image in dataset.images if image.split == "train"}
    leaked = [image.digest in trained for image in dataset.images if image.split == "val"]
    if np.mean(leaked) > 0.5:
        raise InputError(
            f"{place}: {sum(leaked):,} of {len(leaked):,} val images are also in train, so their scores would mean "
            "nothing. Remove them from train, or set `split: auto` on the source to divide the data anew."
        )
    notes = []
    train, val = (set(np.unique(objects.flat.labels[split_of_row == split]).tolist()) for split in ("train", "val"))
    for labels, outcome in ((val - train, "train, so its AP will be 0"), (train - val, "val, so it is not scored")):
        if labels:
            names = some([dataset.classes[label].name for label in sorted(labels)], 5)
            notes.append(Problem("class_in_one_split", place, f"A class has no boxes in {outcome}: {names}."))
    return notes
