"""A study's data: what is trained on, and what every trial is scored on."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from ..data.checks import trainable
from ..data.dataset import Dataset, Problem
from ..data.load import load_dataset
from ..data.snapshot import is_snapshot, read_snapshot
from ..data.sources import Source
from ..data.unlabelled import MODEL_LABELLED
from ..errors import InputError, suggest
from ..metrics.catalog import metric_named
from ..store.keys import digest_data
from ..store.store import Store
from .study import Study

_RECORD = "splits.json"
# These bear on the conclusions, and so go into the summary and the report.
LEAKS = frozenset({"duplicate_across_splits", "near_duplicate_across_splits", "group_across_splits", "val_is_train"})


@dataclass
class Splits:
    whole: Dataset
    scored: dict[str, Dataset]  # val, and test where the data has one
    recorded: dict[str, str]  # the split of every image that this store has seen, by digest
    trained: dict[str, Dataset] = field(default_factory=dict)  # by content key; several if `data` is a factor
    sources: tuple[Source, ...] = ()
    notes: list[str] = field(default_factory=list)
    _keys: dict[tuple[str, float], str] = field(default_factory=dict)

    @property
    def val(self) -> Dataset:
        return self.scored["val"]

    def training_set(self, sources: tuple[Source, ...] | None, fraction: float, *, pretraining: bool = False) -> str:
        """The key in `trained` of the study's own train split, or of the one that a level puts in its place."""
        request = (repr((sources, pretraining)), fraction)
        if request not in self._keys:
            data = self.whole.split("train") if sources is None else self._other_train_split(sources, pretraining)
            if fraction < 1:
                data = stable_sample(data, max(1, round(fraction * len(data))))
            if not len(data.objects.flat):
                raise InputError(f"the {len(data)} images left to train on hold no object. Train on more of the data.")
            self._keys[request] = key = digest_data(data)
            self.trained[key] = data
        return self._keys[request]

    def record(self, store: Store) -> None:
        with store.lock(_RECORD):
            stored = recorded_splits(store)
            if not self.recorded.keys() <= stored.keys():
                store.put(_RECORD, {"images": self.recorded | stored})

    def _other_train_split(self, sources: tuple[Source, ...], pretraining: bool) -> Dataset:
        data = _load(sources, self.recorded).split("train")
        ours, theirs = ([category.name for category in each.classes] for each in (self.whole, data))
        if ours != theirs and not (pretraining and len(ours) == len(theirs) == 1):  # such as heads before faces
            raise InputError(
                f"this level's data has the classes {theirs}, but the study's has {ours}. They must agree."
            )
        # Read together, so that copies and near-duplicates of a scored image fall into its group.
        scored = {image.digest for split in self.scored.values() for image in split.images}
        both = load_dataset([*self.sources, *(source for source in sources if source not in self.sources)])
        groups = list(zip((image.digest for image in both.images), both.group_ids.tolist(), strict=True))
        scored_groups = {group for content, group in groups if content in scored}
        own = {image.digest for image in self.whole.split("train").images} - scored
        barred = {content for content, group in groups if group in scored_groups} - own
        # Model-labelled frames have been compared with each scored image, which spares those of a fixed camera.
        unseen = np.flatnonzero([i.digest not in barred or i.camera == MODEL_LABELLED for i in data.images])
        if leaked := len(data) - len(unseen):
            self.notes.append(f"{sources[0].path}: {leaked} images are left out of training, being in a scored group.")
        return data.take(unseen)


def load_splits(study: Study, store: Store) -> Splits:
    recorded = recorded_splits(store)
    whole = _load(study.file.data, recorded)
    try:
        target = whole.with_boxes(study.file.score_boxes)
    except InputError as error:
        raise study.document.error(("score_boxes",), str(error)) from None
    scored = {name: split for name in ("val", "test") if len((split := target.split(name)).objects.flat)}
    if "val" not in scored:
        raise study.document.error(("data",), "the validation images hold no object, so no trial could be scored.")
    _check_metric(study, scored["val"])
    notes = problem_notes([problem for problem in whole.problems if problem.kind in LEAKS])
    if "test" in scored and (flaw := _unfit_as_test(scored["test"], whole, study.file.metric)):
        notes.append(f"The test split is not used, as {flaw}. Held-out figures are cross-fitted on val.")
        del scored["test"]
    return Splits(whole, scored, recorded, sources=study.file.data, notes=notes)


def stable_sample(data: Dataset, count: int) -> Dataset:
    """Chosen by content, so that a smaller sample lies within a larger one."""
    return data.take(np.sort(np.argsort([image.digest for image in data.images], kind="stable")[:count]))


def problem_notes(problems: Sequence[Problem]) -> list[str]:
    """One line for each kind of problem in the data."""
    counts = Counter(problem.kind for problem in problems)
    firsts = {problem.kind: problem for problem in reversed(problems)}
    return [
        f"{firsts[kind].file}{f':{firsts[kind].line}' if firsts[kind].line else ''}: {firsts[kind].message}"
        + (f" ({count - 1:,} more like it; `ablate data` lists them.)" if count > 1 else "")
        for kind, count in counts.items()
    ]


def _unfit_as_test(test: Dataset, whole: Dataset, metric: str) -> str | None:
    if lacking := _lacks(test, metric):
        return f"it has no {lacking}"
    seen = {image.digest for image in whole.images if image.split != "test"}
    repeated = sum(image.digest in seen for image in test.images)
    return f"{repeated} of its {len(test)} images are also in train or val" if 2 * repeated > len(test) else None


def _lacks(data: Dataset, metric: str) -> str | None:
    present = [data.classes[label].name for label in np.unique(data.objects.flat.labels)]
    if (name := metric.partition("/")[2]) and name not in present:
        return f'object of the class "{name}"'
    return metric_named(metric).lacks(data)


def _check_metric(study: Study, val: Dataset) -> None:
    metric = study.file.metric
    if lacking := _lacks(val, metric):
        hint = suggest(metric.partition("/")[2], [c.name for c in val.classes]) if "/" in metric else "Choose another."
        raise study.document.error(("metric",), f"val has no {lacking}, which the metric {metric} needs. {hint}")


def _load(sources: tuple[Source, ...], recorded: dict[str, str]) -> Dataset:
    frozen = len(sources) == 1 and is_snapshot(sources[0].path)  # a retraining's, whose splits are settled
    data = trainable(read_snapshot(sources[0].path) if frozen else load_dataset(sources, recorded=recorded))
    for image in data.images:
        recorded.setdefault(image.digest, image.split)
    return data


def recorded_splits(store: Store) -> dict[str, str]:
    return (store.get(_RECORD) or {"images": {}})["images"]
