"""Studies that train nothing: their `detector` is a bundle or a file of detections."""

import hashlib
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NoReturn

import numpy as np

from ..data.clips import recordings_of
from ..data.dataset import Dataset
from ..data.groups import BLOCKS, ENOUGH_CLIPS
from ..data.load import load_dataset
from ..data.readers.labels import counted
from ..data.readers.tree import walk
from ..data.sources import Source
from ..errors import InputError
from ..metrics.catalog import metric_named
from ..protocol import Trainer
from ..recipe import Recipe
from ..store.keys import digest
from ..store.store import Store
from ..store.trainings import Ending, TrainingFolder
from .splits import Splits, recorded_splits
from .study import Study


class Given(Trainer[Recipe]):
    """Stands where a trainer would. The engine gets a given detector's boxes without it."""

    recipe = Recipe

    def train(self, *_: object) -> NoReturn:
        raise InputError("A study with a `detector` trains nothing. Run the study that made that detector.")

    load = train  # type: ignore[assignment]


GIVEN = f"{__name__}:{Given.__name__}"


@dataclass(frozen=True)
class GivenFolder(TrainingFolder):
    def ending(self) -> Ending:
        return Ending("ok")


class GivenSplits(Splits):
    def training_set(self, sources: tuple[Source, ...] | None, fraction: float, *, pretraining: bool = False) -> str:
        return self.nothing_under("")

    def nothing_under(self, key: str) -> str:
        self.trained[key] = self.whole.take(np.empty(0, int))
        return key


def is_given(study: Study) -> bool:
    return "detector" in study.base or any("detector" in factor.keys for factor in study.factors)


def content_key(path: Path) -> str:
    files = [path / name for name in sorted(walk(path))] if path.is_dir() else [path]
    return digest([(file.name, _hash_of(file, file.stat().st_size, file.stat().st_ctime_ns)) for file in files])


@cache
def _hash_of(file: Path, *state: int) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def given_splits(study: Study, store: Store | None) -> GivenSplits:
    """Nothing is set aside for training, but for the user's own train split and what `store` has trained on.

    With no test split, each recording's first half is for choosing, and its second half is held out.
    """
    sources = study.file.data
    trained_on = {image: split for image, split in recorded_splits(store).items() if split == "train"} if store else {}
    everything = {image.digest: "val" for image in load_dataset(sources).images}
    whole = load_dataset(sources, recorded=everything | trained_on)
    if not any(image.digest for image in whole.images):  # labels alone, which no split can be recorded for
        whole = _with(whole, {at: {"split": "val"} for at, image in enumerate(whole.images) if image.split != "test"})
        whole = replace(whole, problems=tuple(each for each in whole.problems if each.kind != "missing_image"))
    notes = []
    if seen := sum(image.digest in trained_on for image in whole.images):
        notes.append(f"Left out {counted(seen, 'image')} that a study in this results folder has trained on.")
    if not len(whole.split("test").objects.flat):
        whole = _halved(whole)
    scored = {name: whole.with_boxes(study.file.score_boxes).split(name) for name in ("val", "test")}
    for name, split in scored.items():
        if lacking := metric_named(study.file.metric).lacks(split):
            cause = f"its {len(split)} {name} images have no {lacking}, which the metric {study.file.metric} needs."
            raise study.document.error(("data",), " ".join([cause, *notes, "Label a clip, as MOTChallenge does."]))
    return GivenSplits(whole, scored, {}, sources=sources, notes=notes)


def _halved(whole: Dataset) -> Dataset:
    in_val = np.array([image.split == "val" for image in whole.images])
    if "track" not in whole.truth.flat.extras:  # photos, which go by their groups
        return _with(whole, {at: {"split": "test"} for at in np.flatnonzero(in_val & (whole.group_ids % 2)).tolist()})
    recordings = [own[in_val[own]] for own in recordings_of(whole) if in_val[own].any()]
    changes: dict[int, dict[str, str]] = {}
    for own in recordings:
        for split, half in zip(("val", "test"), np.array_split(own, 2), strict=True):
            blocks = np.array_split(half, 1 if len(recordings) >= ENOUGH_CLIPS else BLOCKS // 2)
            changes |= {
                at: {"split": split, "group": whole.images[block[0]].name} for block in blocks for at in block.tolist()
            }
    return _with(whole, changes)


def _with(data: Dataset, changes: dict[int, dict[str, str]]) -> Dataset:
    images = (replace(image, **changes.get(at, {})) for at, image in enumerate(data.images))  # type: ignore[arg-type]
    return replace(data, images=tuple(images))
