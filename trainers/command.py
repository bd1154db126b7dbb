"""Any training command that writes COCO detections, as a trainer. See docs/command.md. No torch."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import deque
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from pydantic import ConfigDict

from ablate.boxes.detections import DetectionSet
from ablate.data.coco_export import write_coco
from ablate.data.dataset import Category, Dataset
from ablate.data.detections_file import align_to_truth, read_detections
from ablate.data.merging import no_boxes
from ablate.errors import SettingError, suggest
from ablate.inference.defaults import resolve_shared
from ablate.inference.detector import Detector
from ablate.inference.recorded import Recorded
from ablate.inference.views import is_plain
from ablate.plugins import study_folder
from ablate.protocol import Abilities, Device, Handle, Job, Trainer, Weights
from ablate.recipe import TRAINING_SECTIONS, Loss, Model, Predict, Recipe, Suppress, Train

from .command_files import deciding_files

PLACEHOLDER = re.compile(r"\{([A-Za-z_][\w.]*)\}")
GIVEN = ("train_json", "detect_json", "images", "detections", "seed")
SHARED = ("train.epochs", "input.size", "input.resize")  # keys that every recipe has, and only the command can honour
SHELL_WORDS = ("&&", "||", ";", "|", "&", ">", ">>", "<", "2>&1", "#")
MISREAD = ("unknown_images", "unknown_classes", "detections_outside")  # each would make the score wrong
SHOWN_LINES = 20  # of a failed command's output


class CommandModel(Model):
    model_config = ConfigDict(extra="allow")  # any key that the command names


class CommandLoss(Loss):
    model_config = ConfigDict(extra="allow")


class CommandTrain(Train):
    model_config = ConfigDict(extra="allow")

    command: str | None = None
    """What to run in the study file's folder, with placeholders such as {detections} and {train.lr}. No shell."""
    watch: tuple[str, ...] = ()
    """More files that decide the result, such as `configs/*.yaml`. A change in one trains again."""
    files: dict[str, str] | None = None
    """Filled in for you: a digest of those files, of the ones that the command names, and of what they import."""


class CommandRecipe(Recipe):
    model: CommandModel = CommandModel()
    loss: CommandLoss = CommandLoss()
    train: CommandTrain = CommandTrain()
    predict: Predict = Predict(min_score=0)  # the command's boxes are scored as they are
    suppress: Suppress = Suppress(method="none", min_score=0)


class CommandTrainer(Trainer[CommandRecipe]):
    recipe = CommandRecipe
    abilities = Abilities(candidates=True, new_images=False)

    def resolve(self, recipe: CommandRecipe, data: Dataset) -> CommandRecipe:
        if recipe.train.files is None:  # once resolved, it no longer shows which keys the study set
            _check_keys(recipe)
        if not is_plain(recipe.predict):
            raise SettingError("predict", "the command predicts by itself. Remove predict.flip, .tiles and .scales.")
        recipe = resolve_shared(recipe, data)
        arguments = _arguments(recipe, dict.fromkeys(GIVEN, ""))
        if shutil.which(study_folder() / arguments[0] if "/" in arguments[0] else arguments[0], path=_path()) is None:
            raise SettingError("train.command", f'there is no program "{arguments[0]}". Install it, or give its path.')
        return recipe.but(train=recipe.train.but(files=deciding_files(arguments, recipe.train.watch, study_folder())))

    def train(self, job: Job[CommandRecipe], handle: Handle) -> Weights:
        with tempfile.TemporaryDirectory(prefix="ablate-command-") as scratch:
            folder, found = Path(scratch, "data"), Path(scratch, "detections.json")
            data = _renumbered(job)
            write_coco(data, folder, link=True)
            files = folder / "annotations/train.json", folder / "annotations/detect.json", folder / "images", found
            _run(
                _arguments(job.recipe, dict(zip(GIVEN, (*map(str, files), job.seed), strict=True))),
                job.device,
                Path(scratch, "output.txt"),
            )
            detections = _read(found, data.split("detect"))
        recorded = Recorded([image.digest for image in job.scored], detections)
        handle.report(job.recipe.train.epochs, {}, detector=recorded)
        return recorded.to_arrays()

    def load(self, recipe: CommandRecipe, classes: tuple[Category, ...], weights: Weights, device: Device) -> Detector:
        return Recorded.from_arrays(weights)


def _settings(recipe: CommandRecipe) -> dict[str, Any]:
    dumped = recipe.model_dump(mode="json")
    return {f"{section}.{name}": value for section in TRAINING_SECTIONS for name, value in dumped[section].items()}


def _check_keys(recipe: CommandRecipe) -> None:
    """The study may invent keys, so a mistyped one shows only as a key that the command does not name."""
    named = set(PLACEHOLDER.findall(recipe.train.command or ""))
    if "detections" not in named:
        raise SettingError(
            "train.command", "give a command that writes COCO detections, as in `python train.py --out {detections}`."
        )
    known = {*GIVEN, *_settings(recipe)}
    for name in sorted(named - known):
        raise SettingError("train.command", f"the study does not set {{{name}}}. {suggest(name, known)}")
    for name in TRAINING_SECTIONS:
        section = getattr(recipe, name)
        for field in sorted(section.model_fields_set):
            if (key := f"{name}.{field}") not in named and (key in SHARED or field in (section.model_extra or ())):
                raise SettingError(key, f"train.command does not use it. Put {{{key}}} there, or remove it.")


def _arguments(recipe: CommandRecipe, given: dict[str, Any]) -> list[str]:
    """The command is split first, so that a value stays one argument. A list on its own becomes several."""
    values = _settings(recipe) | given

    def text(value: Any) -> str:
        return value if isinstance(value, str) else json.dumps(value)

    try:
        words = shlex.split(re.sub(r"\\\n|(?<=\s)\\\s", " ", recipe.train.command or ""))  # without continuations
    except ValueError as error:
        raise SettingError("train.command", f"{error}. Quote it as you would in a shell.") from None
    arguments: list[str] = []
    for word in words:
        if word in SHELL_WORDS:
            raise SettingError(
                "train.command", f'no shell runs it, so "{word}" would do nothing. Put that in a script.'
            )
        word = str(Path.home()) + word[1:] if word.startswith("~/") else word
        if (alone := PLACEHOLDER.fullmatch(word)) and isinstance(values[alone[1]], list):
            arguments += map(text, values[alone[1]])
        else:
            arguments.append(PLACEHOLDER.sub(lambda name: text(values[name[1]]), word))
    return arguments


def _read(file: Path, images: Dataset) -> DetectionSet:
    if not file.is_file():
        raise RuntimeError("The command wrote no file at {detections}. Have it write a COCO list there.")
    aligned = align_to_truth(images, [read_detections(file)])[1]
    for problem in aligned.problems:
        if problem.kind in MISREAD:
            raise RuntimeError(f"The command's detections do not fit {{detect_json}}. {problem.message}")
    found = aligned.detections[0]
    low, high = found.flat.scores.min(initial=0), found.flat.scores.max(initial=1)
    return replace(
        found, flat=found.flat.but(scores=(found.flat.scores - low) / (high - low))
    )  # logits keep their order


def _renumbered(job: Job[CommandRecipe]) -> Dataset:
    """The train split, and the scored images without their labels as the split `detect`."""
    data, count = job.data, len(job.scored)
    images = [(image, "train") for image in data.images] + [(image, "detect") for image in job.scored]
    return replace(
        data,
        format="coco",
        images=tuple(
            replace(image, name=f"{split}/{image.name}", split=split, id=number)
            for number, (image, split) in enumerate(images, 1)
        ),
        truth=DetectionSet.stack([*data.truth, *no_boxes(count)]),
        labelled=np.vstack([data.labelled, np.ones((count, len(data.classes)), bool)]),
        heads=None,
        heads_labelled=None,
    )


def _path() -> str:
    """So that `python` is the one that runs ablate, whether or not its environment is activated."""
    return os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])


def _run(arguments: list[str], device: Device, log: Path) -> None:
    environment = os.environ | {"PATH": _path(), "OMP_NUM_THREADS": str(device.threads)}
    if device.gpu is False:
        environment["CUDA_VISIBLE_DEVICES"] = ""
    with log.open("wb") as output:  # not a pipe, which a child left in the background would hold open
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        process = psutil.Popen(arguments, cwd=study_folder(), env=environment, **streams)
    try:
        status = process.wait()
    except BaseException:
        with suppress(psutil.NoSuchProcess):
            for each in [*process.children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
        raise
    if status:
        with log.open(errors="replace") as lines:
            last = deque(filter(str.strip, lines), SHOWN_LINES)
        error = RuntimeError(f"The command ended with status {int(status)}. {last[-1] if last else ''}".strip())
        error.add_note(f"$ {shlex.join(arguments)}\n{''.join(last)}")
        raise error
