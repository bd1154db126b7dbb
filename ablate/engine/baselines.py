"""The detections of the user's present models, on the images that the study scores."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from ..analysis.baselines import Baseline
from ..boxes.detections import DetectionSet
from ..data.dataset import Dataset
from ..data.detections_file import align_to_truth, read_detections
from ..deploy.bundle import MANIFEST, Bundle
from ..deploy.model import Model
from ..errors import InputError
from ..store.code import code_key
from ..store.keys import digest, digest_images
from ..study.plan import Plan


def baseline_detections(plan: Plan, locate: Callable[[Path], Path] = Path) -> dict[str, Baseline]:
    """`locate` fetches a model that is not on this machine."""
    found = {}
    for name, path in plan.study.file.baselines.items():
        if path.resolve().is_relative_to(plan.folder / "model"):
            cause = f"this study replaces {path} with its own model. Copy that folder elsewhere, and name the copy."
            raise plan.study.document.error(("baselines", name), cause)
        try:
            local = locate(path)
            found[name] = {split: detections_of(plan, local, split) for split in plan.splits.scored}
        except InputError as error:
            raise plan.study.document.error(("baselines", name), str(error)) from None
    return found


def detections_of(plan: Plan, path: Path, split: str) -> DetectionSet:
    """`path` is a bundle, or a file of detections."""
    return (_from_bundle if (path / MANIFEST).exists() else _from_file)(plan, path, split)


def _from_file(plan: Plan, path: Path, split: str) -> DetectionSet:
    detections = align_to_truth(plan.splits.whole, [read_detections(path)], split=split)[1].detections[0]
    if not len(detections.flat):
        raise InputError(f"{path} has no box on the {split} images. Give detections for every image that is scored.")
    return detections


def _from_bundle(plan: Plan, path: Path, split: str) -> DetectionSet:
    bundle, data = Bundle.read(path), plan.splits.scored[split]
    if any(member.plugins for member in bundle.members):
        raise InputError(
            f"{path} names code of its own. Run it with `ablate predict --trust-code`, and give that file."
        )
    labels = _labels_in(data, bundle, path)
    name = f"detections/{digest(bundle.key, digest_images(data), code_key(Model.__module__))}.npz"
    if not plan.store.has(name):
        found = Model(path).on_dataset(data)
        plan.store.put_arrays(name, found.to_arrays())
    theirs = DetectionSet.from_arrays(plan.store.get_arrays(name))
    ours = DetectionSet(theirs.flat.but(labels=labels[theirs.flat.labels]), theirs.offsets)
    return ours.where(ours.flat.labels >= 0)


def _labels_in(data: Dataset, bundle: Bundle, path: Path) -> np.ndarray:
    """For each of the bundle's classes, the data's label of the same name, or -1."""
    ours = {category.name: label for label, category in enumerate(data.classes)}
    theirs = [category.name for category in bundle.classes]
    if ours.keys().isdisjoint(theirs):
        raise InputError(f"{path} detects {theirs}, but the data's classes are {list(ours)}. None is in both.")
    return np.array([ours.get(name, -1) for name in theirs])
