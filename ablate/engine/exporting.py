"""The export stage. A worker writes the networks to the store and checks them; the driver then makes the folder."""

import re
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from ..analysis.trying import fused
from ..boxes.calibration import Curve
from ..boxes.detections import Array, Detections
from ..data.pixels import read_image
from ..deploy import reduced
from ..deploy.bundle import MANIFEST, Bundle, Member
from ..deploy.runtime import REQUIREMENTS, WHEELS, write_runtime
from ..errors import ExportError, InputError
from ..inference.predict import predict_images
from ..protocol import Device
from ..recipe import Predict
from ..report.card import CARD, write_card
from ..store.code import code_key
from ..store.files import PARTIAL
from ..store.keys import digest
from ..study.shipping_settings import Export
from ..study.splits import stable_sample
from ..study.trainers import load_trainer
from ..study.trials import Training, Trial
from .export_check import boxes_from_files, carried_over, check, checked_images, speed
from .runner import Runner
from .timing import Stopwatch
from .workspace import Workspace

RANGE_IMAGES = 32  # of the train split; INT8 takes its ranges from them
_NETWORK = re.compile(r"network-\d+\.(onnx|safetensors)")


@dataclass(frozen=True)
class Shipment:
    trials: list[Trial]  # the members, each with the recipe that it runs under
    weights: list[float]
    iou: float | None
    card: dict[str, Any]
    folder: Path
    calibrations: list[Curve] | None = None
    settings: Export = field(default_factory=Export)

    @property
    def has_models(self) -> bool:
        return all(load_trainer(trial.training.variant.trainer).abilities.new_images for trial in self.trials)

    def key(self, work: Workspace) -> str:
        classes = [(category.id, category.name) for category in work.splits.whole.classes]
        scores = [trial.stages["val"].metrics for trial in self.trials]  # these keys hold the trainers' export code too
        fusion, code = [self.weights, self.iou, self.calibrations], code_key(check.__module__, reduced.__name__)
        return digest(scores, fusion, classes, self.card, self.settings.model_dump(), code)

    def is_in_place(self, work: Workspace) -> bool:
        try:
            return Bundle.read(self.folder).key == self.key(work)
        except InputError:
            return False


def export(runner: Runner, shipment: Shipment) -> Bundle:
    """The old bundle stays until the new one is whole and checked. Files that the user put in its folder are kept."""
    folder, work = shipment.folder, runner.work
    if shipment.is_in_place(work):
        return Bundle.read(folder)
    if not shipment.has_models:
        raise InputError("That trainer leaves detections and no model, so there is nothing to export.")
    refuse_occupied(folder, [folder.name] if folder.is_file() else [path.name for path in folder.glob("*")])
    name = f"exports/{shipment.key(work)}.json"
    record = work.store.get(name)
    if record is None or not all(map(work.store.has, record["files"].values())):
        runner.note("Exporting, and checking the bundle against the study's boxes.")
        record = runner.call(export_bundle, shipment)
        work.store.put(name, record)
    bundle = Bundle.model_validate(record["bundle"])
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=PARTIAL, dir=folder) as scratch:
        draft = _write(work, bundle, record["files"], Path(scratch, "new"))
        write_runtime(bundle, draft)
        write_card(bundle, draft)
        # The manifest leaves first and arrives last, so that a kill never leaves one beside other weights.
        for path in sorted(folder.iterdir(), key=lambda path: path.name != MANIFEST):
            if is_ours(path.name):
                path.rename(Path(scratch, path.name))
        for path in sorted(draft.iterdir(), key=lambda path: path.name == MANIFEST):
            path.rename(folder / path.name)
    return bundle


def is_ours(name: str) -> bool:
    """Whether an export writes the file or folder of this name."""
    return name in (MANIFEST, CARD, REQUIREMENTS, WHEELS) or _NETWORK.fullmatch(name) is not None


def refuse_occupied(place: object, names: list[str]) -> None:
    """A bundle replaces only a bundle, or what a kill left of one."""
    if names and not any(name == MANIFEST or _NETWORK.fullmatch(name) or PARTIAL in name for name in names):
        raise InputError(f"{place}: the bundle goes here, but something else is there. Move it away.")


def export_bundle(work: Workspace, device: Device, shipment: Shipment) -> dict[str, Any]:
    """On a worker. Returns the checked `bundle`, and where in the store each of its `files` lies."""
    trials, precision = shipment.trials, shipment.settings.precision
    stored = {trial.training: _network(work, trial.training) for trial in trials}
    if precision != "fp32" and not any(name.endswith(".onnx") for name in stored.values()):
        raise ExportError(f"Only ONNX networks can be exported in {precision}, and this model has none. Use fp32.")
    names = {each: f"network-{number}{Path(stored[each]).suffix}" for number, each in enumerate(stored, 1)}
    curves: list[Curve | None] = [*shipment.calibrations] if shipment.calibrations else [None] * len(trials)
    members = tuple(
        Member.of(names[trial.training], weight, trial.training.variant.trainer, trial.recipe, curve)
        for trial, weight, curve in zip(trials, shipment.weights, curves, strict=True)
    )
    classes = work.splits.whole.classes
    bundle = Bundle(key=shipment.key(work), classes=classes, members=members, fusion_iou=shipment.iou, card={})
    sample, stopwatch = checked_images(work.splits.val), Stopwatch(work, device)
    own = [trial.suppressed("val").take(sample) for trial in trials]
    truth, expected = work.splits.val.take(sample), fused(own, shipment.weights, shipment.iou, shipment.calibrations)
    checks = {}
    with tempfile.TemporaryDirectory() as scratch:
        for each in dict.fromkeys([Export(), Export() if precision == "fp32" else shipment.settings]):
            files = {names[training]: _reduced(work, name, each, training, trials) for training, name in stored.items()}
            draft = _write(work, bundle, files, Path(scratch, each.precision))
            found = boxes_from_files(draft, device, work.splits.val, sample)
            checks[each.precision] = check(truth, expected, found, each) | {"latency": speed(draft, stopwatch)}
    card = shipment.card | {"latency": checks[precision]["latency"], "export_check": checks[precision]}
    bundle = bundle.but(precision=precision, track=trials[0].tracker(), card=card)
    if precision != "fp32":
        bundle = bundle.but(card=card | {"fp32_check": checks["fp32"]})
        bundle = _with_own_thresholds(bundle, partial(carried_over, expected=expected, found=found))
    return {"bundle": bundle.model_dump(mode="json"), "files": files}


def _with_own_thresholds(bundle: Bundle, carry: Callable[[float], float]) -> Bundle:
    thresholds = {name: carry(value) for name, value in bundle.card.get("thresholds", {}).items()}
    scores = {name: value for name, value in bundle.track or () if name.endswith("_score") and isinstance(value, float)}
    track = bundle.track and bundle.track.but(**{name: carry(value) for name, value in scores.items()})
    return bundle.but(track=track, card=bundle.card | {"thresholds": thresholds})


def _write(work: Workspace, bundle: Bundle, files: dict[str, str], folder: Path) -> Path:
    folder.mkdir()
    for file, name in files.items():
        (folder / file).write_bytes(work.store.read(name))
    bundle.write(folder)
    return folder


def _network(work: Workspace, training: Training) -> str:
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


def _reduced(work: Workspace, network: str, settings: Export, training: Training, trials: list[Trial]) -> str:
    if settings.precision == "fp32" or not network.endswith(".onnx"):
        return network
    own = [trial for trial in trials if trial.training is training]
    views = [trial.stages["val"].candidates for trial in own]
    name = f"exports/{digest(network, settings.precision, views, code_key(reduced.__name__))}.onnx"
    if not work.store.has(name):
        whole = work.store.read(network)
        is_half = settings.precision == "fp16"
        work.store.write(name, reduced.to_fp16(whole) if is_half else reduced.to_int8(whole, _canvases(work, own)))
    return name


def _canvases(work: Workspace, trials: list[Trial]) -> Iterator[Array]:
    """What the members of one training would show their network of some training images, [1, H, W, 3] each."""
    shown: list[Array] = []

    def keep(canvases: Array, settings: Predict) -> list[Detections]:
        shown.extend(canvases[:, None])
        return [Detections.empty()] * len(canvases)

    images = stable_sample(work.splits.trained[trials[0].training.variant.data], RANGE_IMAGES).images
    for index, image in enumerate(images):
        recipe = trials[index % len(trials)].recipe
        next(predict_images(keep, [read_image(image.path)], recipe.input, recipe.predict))
        yield from shown
        shown.clear()
