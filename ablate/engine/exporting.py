"""The export stage. It writes a bundle, checks it from image file to boxes, and only then puts it in place."""

import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ..boxes.detections import DetectionSet
from ..boxes.fusion import fuse_all
from ..deploy.bundle import MANIFEST, Bundle, Member
from ..deploy.model import Model
from ..errors import ExportError, InputError
from ..metrics.matches import match
from ..protocol import Device
from ..store.code import code_key
from ..store.keys import digest
from ..study.trainers import load_trainer
from ..study.trials import Training, Trial
from .workspace import Workspace

CHECKED_IMAGES = 200
AP_TOLERANCE = 0.002


@dataclass(frozen=True)
class Shipment:
    trials: list[Trial]
    weights: list[float]
    iou: float | None
    card: dict[str, Any]
    folder: Path

    def key(self, work: Workspace) -> str:
        classes = [(category.id, category.name) for category in work.splits.whole.classes]
        scores = [trial.stages["val"].metrics for trial in self.trials]  # these keys hold the trainers' export code too
        return digest(scores, self.weights, self.iou, classes, self.card, code_key(Bundle.__module__))

    def is_in_place(self, work: Workspace) -> bool:
        try:
            return Bundle.read(self.folder).key == self.key(work)
        except InputError:
            return False


def export_bundle(work: Workspace, device: Device, shipment: Shipment) -> None:
    folder = shipment.folder
    if folder.exists() and any(folder.iterdir()) and not (folder / MANIFEST).exists():
        raise InputError(f"{folder}: the bundle goes here, but the folder holds something else. Move it away.")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as scratch:
        draft = Path(scratch, "new")
        draft.mkdir()
        files: dict[Training, str] = {}
        for training in dict.fromkeys(trial.training for trial in shipment.trials):
            stored = _model_file(work, training)
            files[training] = f"network-{len(files) + 1}{Path(stored).suffix}"
            (draft / files[training]).write_bytes(work.store.read(stored))
        members = tuple(
            Member.of(files[trial.training], weight, trial.training.variant.trainer, trial.recipe)
            for trial, weight in zip(shipment.trials, shipment.weights, strict=True)
        )
        classes = work.splits.whole.classes
        bundle = Bundle(key=shipment.key(work), classes=classes, members=members, fusion_iou=shipment.iou, card={})
        bundle.write(draft)
        check = _check(work, Model(draft, trust_code=True, threads=device.threads), shipment)
        bundle.but(card=shipment.card | {"export_check": check}).write(draft)
        if folder.exists():
            folder.rename(Path(scratch, "old"))
        draft.rename(folder)


def _model_file(work: Workspace, training: Training) -> str:
    trainer = load_trainer(training.variant.trainer)
    if not trainer.abilities.onnx:
        return training.folder.weights_name
    name = f"exports/{digest(training.key, code_key(type(trainer).__module__))}.onnx"
    if not work.store.has(name):
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, "network.onnx")
            trainer.export(training.variant.recipe, work.splits.whole.classes, training.folder.weights(), path)
            work.store.write(name, path.read_bytes())
    return name


def _check(work: Workspace, model: Model, shipment: Shipment) -> dict[str, float]:
    val = work.splits.val
    labelled = np.flatnonzero(val.objects.counts)
    sample = labelled[np.unique(np.linspace(0, len(labelled) - 1, CHECKED_IMAGES).astype(int))]
    truth = val.take(sample)
    stored = [trial.detections("val").take(sample) for trial in shipment.trials]
    expected = stored[0] if shipment.iou is None else fuse_all(stored, shipment.weights, shipment.iou)
    found = DetectionSet.stack(list(model.stream(image.path for image in truth.images)))
    trial_ap, bundle_ap = (match(truth, detections).summary()["ap"] for detections in (expected, found))
    if abs(trial_ap - bundle_ap) > AP_TOLERANCE:
        raise ExportError(
            f"On {len(sample)} validation images the bundle scores AP {bundle_ap:.4f}, but its trial scored "
            f"{trial_ap:.4f}. The trainer's `export` and `load` must compute the same boxes."
        )
    return {"images": len(sample), "trial_ap": trial_ap, "bundle_ap": bundle_ap}
