"""What a registered model keeps beside its bundle, so that retraining needs only the images and their labels."""

import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import StringConstraints

from ..data.arrivals import by_camera
from ..data.dataset import Category, Dataset
from ..data.facts import THUMBNAIL
from ..data.gathering import Known, shown_classes
from ..data.ledger import Entry, Ledger, ledger_of
from ..data.mirror import with_addresses
from ..data.sources import Source
from ..metrics.catalog import metric_named
from ..plugins import is_plugin
from ..recipe import TRAINING_SECTIONS, Section
from ..store.code import code_digests
from ..store.files import encode_tensors, read_json, read_tensors, write_bytes, write_json
from ..store.keys import digest, digest_arrays
from ..store.store import Store
from ..store.trainings import Ending, TrainingFolder
from ..study.plan import Plan
from ..study.settings import flatten
from ..study.trials import Trial

CODE = "code"  # the user's own modules
CARRIED_KEYS = ("score_boxes", "resources", "ensemble", "export")  # from a study to its retrainings
_FILE, _IMAGES = "lineage.json", "images.npz"


class Parent(Section):
    """One member of the model."""

    trainer: str
    settings: dict[str, Any]  # those that its study stated; the others follow the data
    manifest: dict[str, Any]  # of its training
    weights: Annotated[str, StringConstraints(pattern=r"^[\w-]+\.safetensors$")]


class Description(Section):
    members: tuple[Parent, ...]
    classes: tuple[Category, ...]
    shown: tuple[str, ...] = ()
    sources: tuple[Source, ...]
    study: dict[str, Any]
    experiment: str
    max_latency_ms: float | None


@dataclass(frozen=True)
class Lineage:
    folder: Path
    about: Description

    @classmethod
    def read(cls, folder: Path) -> "Lineage":
        return cls(folder, Description.model_validate(read_json(folder / _FILE)))

    def known(self) -> Known:
        with np.load(self.folder / _IMAGES, allow_pickle=False) as archive:
            columns = [archive[name].tolist() for name in Entry._fields[:-1]]
            entries = tuple(map(Entry, *columns, map(bytes, archive["thumbnail"])))
        return Known(self.about.sources, self.about.classes, Ledger(entries), self.about.shown)

    def put_in(self, store: Store, member: Parent) -> str:
        """Stores a member as a finished training, and returns the key for `train.start_from`."""
        weights, _ = read_tensors(self.folder / member.weights)
        folder = TrainingFolder(store, f"{digest_arrays(weights)}/{digest('registered')}")
        with store.lock(f"{folder.name}/training"):
            if not (folder.ending() and store.has(folder.weights_name)):
                # With no count of classes, since the data may have gained one.
                folder.begin({name: part for name, part in member.manifest.items() if name != "classes"})
                folder.end(Ending("ok"), weights)
        return folder.key


def write_lineage(
    folder: Path, plan: Plan, members: Sequence[Trial], known: Known, max_latency_ms: float | None
) -> None:
    study, file = plan.study, plan.study.file
    stated = {"input.size", *study.base, *(key for factor in study.factors for key in factor.keys)}
    stated.discard("train.start_from")
    files = {
        training: f"member-{at}.safetensors" for at, training in enumerate(dict.fromkeys(m.training for m in members))
    }
    for training, name in files.items():
        write_bytes(folder / name, encode_tensors(training.folder.weights()))

    def parent(member: Trial) -> Parent:
        training, own = member.training, flatten(member.recipe, (*TRAINING_SECTIONS, "predict", "suppress"))
        plain = flatten(training.variant.recipe)  # differs where the member is a test-time variant
        settings = {key: value for key, value in own.items() if key in stated or plain.get(key) != value}
        return Parent(
            trainer=training.variant.trainer, settings=settings, manifest=training.manifest, weights=files[training]
        )

    about = Description(
        members=tuple(map(parent, members)),
        classes=known.classes,
        shown=shown_classes(plan.splits.whole),
        sources=known.sources,
        study={key: study.document.value[key] for key in CARRIED_KEYS if key in study.document.value}
        | {"metric": detector_metric(file.metric)},
        experiment=file.mlflow.experiment or file.name,
        max_latency_ms=max_latency_ms,
    )
    write_json(folder / _FILE, about.model_dump(mode="json"))
    columns = {
        name: np.array(column)
        for name, column in zip(Entry._fields[:-1], zip(*known.ledger.entries, strict=True), strict=False)
    }
    pictures = b"".join(entry.thumbnail or bytes(THUMBNAIL**2) for entry in known.ledger.entries)
    thumbnails = np.frombuffer(pictures, np.uint8).reshape(-1, THUMBNAIL**2)
    np.savez(folder / _IMAGES, allow_pickle=False, thumbnail=thumbnails, **columns)
    _keep_code(folder / CODE, about.members, study.folder)


def detector_metric(metric: str) -> str:
    """Retraining and the gate look at single images, since new labels need not be of whole clips."""
    return "ap" if metric_named(metric).needs_tracks else metric


def known_to(plan: Plan, members: Sequence[Trial]) -> Known:
    """The data of an ordinary study's winner. What a level or a pretraining added counts as trained on."""
    whole, sources = plan.splits.whole, plan.study.file.data
    roots = [(root, index) for index, source in enumerate(sources) for root in by_camera(source).values()]
    starts = {with_addresses(f"{root}{os.sep}"): (root, index) for root, index in reversed(roots)}
    paths = with_addresses("\0".join(image.path for image in whole.images)).split("\0")
    homes = [next((home for start, home in starts.items() if path.startswith(start)), roots[0]) for path in paths]
    images = [replace(i, camera=i.camera or root.name) for i, (root, _) in zip(whole.images, homes, strict=True)]
    ledger = ledger_of(replace(whole, images=tuple(images)), [index for _, index in homes])
    for data in _trained_on(plan, members):
        added = data.take(np.flatnonzero([image.digest not in ledger.by_digest for image in data.images]))
        ledger = ledger.after(ledger_of(added, [-1] * len(added))) if len(added) else ledger
    return Known(sources, whole.classes, ledger)


def _trained_on(plan: Plan, members: Sequence[Trial]) -> list[Dataset]:
    variants = [member.training.variant for member in members]
    variants += [variant.parent for variant in variants if variant.parent]
    return [plan.splits.trained[key] for key in dict.fromkeys(variant.data for variant in variants)]


def _keep_code(target: Path, members: Sequence[Parent], home: Path) -> None:
    """Copies the modules that lie beside the study file. Installed ones stay the environment's to provide."""
    values = [value for member in members for value in (member.trainer, *member.settings.values())]
    named = [item for value in values for item in (value if isinstance(value, list) else [value]) if is_plugin(item)]
    for module in code_digests(name.partition(":")[0] for name in named):
        stem = Path(*module.split("."))
        for file in [stem.with_suffix(".py"), *(package / "__init__.py" for package in [stem, *stem.parents[:-1]])]:
            if (home / file).is_file():
                (target / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(home / file, target / file)
