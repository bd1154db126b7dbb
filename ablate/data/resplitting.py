"""Giving new images a split, so that no old image moves and nothing held out is trained on in disguise."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from ..boxes.detections import Array
from .dataset import Dataset, Image
from .duplicates import MIN_CORRELATION, likeness
from .gathering import Gathered
from .groups import assign_groups, members
from .ledger import HELD_OUT, thumbnails_of
from .readers.labels import counted
from .splits import assign_splits

SAME_PICTURE = 0.999  # a correlation that survives saving a file again
ROUNDING = 1e-5
FEW = 5  # near-duplicates that never make a camera count as fixed


def resplit(gathered: Gathered, recorded: Mapping[str, str]) -> tuple[Dataset, list[str]]:
    """The data, in which an image that is left out has no split; and notes. `recorded` is the results folder's."""
    data, ledger = gathered.data, gathered.known.ledger
    images = _assigned(gathered, {**recorded, **ledger.splits})
    data = replace(data, images=tuple(images))
    is_new = ~ledger.marks(data, "train", *HELD_OUT)
    held = np.array([image.split in HELD_OUT for image in images])
    trains = np.flatnonzero(is_new & ~held)
    holds = np.flatnonzero(is_new & held)
    seen = dict(zip(np.flatnonzero(is_new), thumbnails_of(data.take(np.flatnonzero(is_new)).images), strict=True))
    old_held, old_train = ledger.thumbnails(*HELD_OUT), ledger.thumbnails("train")

    held_groups = {image.group for image in compress(images, held & ~is_new)}
    held_groups -= {image.group for image in compress(images, ~held & ~is_new)}
    disguised = would_leak([seen[index] for index in trains], old_held, old_train)
    disguised |= np.array([images[index].group in held_groups for index in trains], bool)
    out, notes = set(trains[disguised].tolist()), []
    trains = trains[~disguised]
    for own, others in ((trains, [seen[index] for index in holds]), (holds, old_train)):
        alike = likeness([seen[index] for index in own], others) >= MIN_CORRELATION
        for camera, places in members(images[index].camera for index in own).items():
            if alike[places].sum() > max(FEW, len(places) / 2):
                notes.append(f"Most frames of the camera {camera} look alike, so its held-out figures may flatter.")
            else:
                out.update(own[places][alike[places]].tolist())
    for camera, count in sorted(Counter(images[index].camera for index in out).items()):
        notes.append(f"Camera {camera}: left out {counted(count, 'new image')}, too like one in the other split.")
    placed = tuple(replace(image, split="") if index in out else image for index, image in enumerate(images))
    return replace(data, images=placed), list(dict.fromkeys(notes))


def would_leak(newcomers: Sequence[bytes], held_out: Sequence[bytes], trained: Sequence[bytes]) -> Array:
    """[newcomers] the near-duplicates of a held-out image, all given as thumbnails.

    Under a fixed camera all frames are alike. There, only one that is closer than any trained on gives more away.
    """
    return likeness(newcomers, held_out, _bars(held_out, trained)) >= 0


def given_away(held_out: Sequence[bytes], newcomers: Sequence[bytes], trained: Sequence[bytes]) -> Array:
    """[held_out] the other way round: those that a newcomer is too like."""
    return likeness(held_out, newcomers) >= _bars(held_out, trained)


def _bars(held_out: Sequence[bytes], trained: Sequence[bytes]) -> Array:
    return np.clip(likeness(held_out, trained) + ROUNDING, MIN_CORRELATION, SAME_PICTURE)


def _assigned(gathered: Gathered, recorded: Mapping[str, str]) -> list[Image]:
    """A split that the files state holds for new images. In a source that states no `val`, we choose one."""
    data, old = gathered.data, gathered.known.ledger.splits
    images, _ = assign_groups(data.images, gathered.thumbnails)
    with_val = {source for source, image in zip(gathered.source_of, images, strict=True) if image.split == "val"}
    pinned = np.array([source.split == "train" for source in gathered.sources])[gathered.source_of]

    def stated(image: Image, source: int, is_pinned: bool) -> Image:
        ours = image.split == "train" and source not in with_val and not is_pinned
        return replace(image, split="") if ours or old.get(image.digest, image.split) != image.split else image

    images = list(map(stated, images, gathered.source_of, pinned))
    images = assign_splits(images, np.asarray(data.labelled.any(axis=1)), pinned, recorded)
    return [replace(image, split=old.get(image.digest, image.split)) for image in images]
