"""Making a validation split, by group, where the user has made none."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..boxes.detections import Array
from .dataset import Image
from .facts import digest_of
from .groups import members

VAL_SHARE = 0.2


def assign_splits(images: Sequence[Image], scored: Array, pinned: Array, recorded: Mapping[str, str]) -> list[Image]:
    """Images with no split are ours to place, and so are those in train if nothing is in val.

    `scored` [images] marks those that have labels to score against; no other is put in val. `pinned` [images] marks
    those that a source's `split` puts in train, which give up a part only if no others can.
    """
    given = np.array([image.split for image in images])
    ours = scored & (given == "")
    if not (scored & (given == "val")).any():
        spare = scored & (given == "train")
        ours |= spare & ~pinned
        ours = ours if ours.any() else spare
    splits = [
        _recalled(image, recorded) if own else image.split or "train" for image, own in zip(images, ours, strict=True)
    ]
    undecided = []
    for group in members(image.group for image in images).values():
        sides = {splits[index] for index in group} - {""}
        if not sides:
            undecided.append(group)
        for index in group:
            splits[index] = splits[index] or next((side for side in ("train", "val", "test") if side in sides), "")

    # The order follows content, so that neither names nor places decide. Each camera gets its own share.
    undecided.sort(key=lambda group: min(images[i].digest or digest_of(ascii(images[i].name).encode()) for i in group))
    of_camera = members(f"camera {images[group[0]].camera}" for group in undecided)
    for camera, pool in members(f"camera {image.camera}" for image in images).items():
        pool = [index for index in pool if ours[index]]
        groups = [undecided[index] for index in of_camera.get(camera, ())]
        held = sum(splits[index] == "val" for index in pool)
        chosen = _choose(groups, VAL_SHARE * len(pool) - held)
        if groups and not held and not chosen and len(pool) > min(map(len, groups)):
            chosen = [min(groups, key=len)]
        for group in chosen:
            for index in group:
                splits[index] = "val"
    if "val" not in splits and len(undecided) > 1:  # every camera is a single group
        for index in min(undecided, key=len):
            splits[index] = "val"
    return [replace(image, split=split or "train") for image, split in zip(images, splits, strict=True)]


def _recalled(image: Image, recorded: Mapping[str, str]) -> str:
    return recorded.get(image.digest, "") if image.digest else ""


def _choose(groups: Sequence[list[int]], wanted: float) -> list[list[int]]:
    """Takes each group that brings the count closer, unless it alone would be most of a large split."""
    chosen, largest = [], max(wanted / 2, sorted(map(len, groups))[len(groups) * 3 // 4] if groups else 0)
    for group in groups:
        if len(group) < 2 * wanted and len(group) <= largest:
            chosen.append(group)
            wanted -= len(group)
    return chosen
