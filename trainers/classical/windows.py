"""What the sliding-window trainers share: defaults from the data, the rounds of the root filters, and the detector."""

from collections.abc import Sequence
from typing import Any, TypeVar

import cv2
import numpy as np

from ablate.boxes.detections import Array, Detections
from ablate.boxes.overlap import areas
from ablate.data.dataset import Category, Dataset
from ablate.errors import SettingError
from ablate.inference.defaults import resolve_shared
from ablate.inference.detector import Detector
from ablate.protocol import Abilities, Device, Handle, Job, Trainer, Weights

from .canvases import Canvases, sides
from .features import CELL, CHANNELS
from .settings import WindowRecipe
from .svm import Learner, Rounds
from .template import Template, from_weights, scan

R = TypeVar("R", bound=WindowRecipe)

SMALL = 0.05  # the share of the objects that may be smaller than the window
CELL_RANGE = (16, 64)
ZOOM_RANGE = (0.05, 2.0)
LEARNING_KEYS = {
    "input": ("flip",),
    "model": ("components",),
    "train": ("c", "positives", "negatives", "negative_iou", "mined_images"),
}


class WindowTrainer(Trainer[R]):
    abilities = Abilities(candidates=True, torch=False)

    def resolve(self, recipe: R, data: Dataset) -> R:
        for section, names in LEARNING_KEYS.items():
            for name in (name for name in names if getattr(getattr(recipe, section), name) is None):
                raise SettingError(
                    f"{section}.{name}", "training needs a value here. Leave the key out for its default."
                )
        recipe = resolve_shared(recipe, data)
        cells = recipe.model.cells or int(np.clip(small_area(recipe, data) / CELL**2, *CELL_RANGE))
        return with_zoom(recipe.but(model=recipe.model.but(cells=cells)), data, cells * CELL**2)

    def load(self, recipe: R, classes: tuple[Category, ...], weights: Weights, device: Device) -> Detector:
        cv2.setNumThreads(device.threads)
        return detector(from_weights(weights), recipe)


def small_area(recipe: WindowRecipe, data: Dataset) -> float:
    return float(np.quantile(areas(Canvases(data, recipe.input).objects.flat.boxes), SMALL))


def with_zoom(recipe: R, data: Dataset, window_area: float) -> R:
    """`window_area` is that of an object that fills the window. Eighths of an octave seldom move with new labels."""
    octaves = np.ceil(4 * np.log2(window_area / small_area(recipe, data))) / 8
    return recipe.but(
        model=recipe.model.but(zoom=recipe.model.zoom or round(float(np.clip(2**octaves, *ZOOM_RANGE)), 3))
    )


def detector(templates: Sequence[Template], recipe: WindowRecipe) -> Detector:
    def detect(canvases: Array, settings: Any) -> list[Detections]:
        assert recipe.model.zoom is not None
        return [scan(templates, canvas, recipe.model.zoom, settings.levels, settings) for canvas in canvases]

    return detect


class Training:
    """Starts with root filters that have seen random negatives. `steps` is the number of rounds to come."""

    def __init__(self, job: Job[Any], handle: Handle, steps: int) -> None:
        cv2.setNumThreads(job.device.threads)
        self.recipe, self.handle, self.step, self.steps = job.recipe, handle, 0, steps
        canvases = Canvases(job.data, job.recipe.input)
        self.rounds = Rounds(canvases, job.recipe, job.seed)
        objects, model = canvases.objects.flat, job.recipe.model
        aspects = np.divide(*sides(objects.boxes).T)
        self.learners: list[Learner] = []
        for label in np.unique(objects.labels):
            own = np.flatnonzero(objects.labels == label)
            for rows in np.array_split(own[np.argsort(aspects[own], kind="stable")], min(model.components, len(own))):
                self.learners.append(self.rounds.learner(blank(label, np.median(aspects[rows]), model.cells), rows))
        self.rounds.run(self.learners)

    @property
    def templates(self) -> list[Template]:
        return [learner.template for learner in self.learners]

    def mine(self, rounds: int, *, latent: bool = False) -> None:
        for _ in range(rounds):
            metrics = self.rounds.run(self.learners, latent=latent)
            self.step += 1
            self.handle.progress(self.step / self.steps)
            self.handle.report(self.step, metrics, detector=detector(self.templates, self.recipe))


def blank(label: int, aspect: float, cells: int) -> Template:
    """An untrained root for objects of this width over height, with about a cell of context on each side."""
    size = np.sqrt(cells * np.array([aspect, 1 / aspect]))
    columns, rows = np.maximum(np.rint(size), 1).astype(int) + 2
    centre = np.array([columns, rows]) / 2
    box = CELL * np.concatenate([centre - size / 2, centre + size / 2])
    return Template(np.array(label), box, np.zeros((CHANNELS, rows - 1, columns - 1), np.float32), np.zeros((), "f"))
