"""Viola-Jones (2001), with the cascades that OpenCV ships. Only the place of the box in a window is fitted."""

import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal
from xml.etree import ElementTree

import cv2
import numpy as np
from pydantic import Field

from ablate.boxes.detections import Array, Detections
from ablate.data.dataset import Category, Dataset
from ablate.errors import SettingError
from ablate.inference.defaults import between_views, resolve_shared
from ablate.inference.detector import Detector
from ablate.protocol import Abilities, Device, Handle, Job, Trainer, Weights
from ablate.recipe import Count, Model, Predict, Recipe

from .canvases import Canvases, fit_shares, one_class, sides, within

SAME_OBJECT_IOU = 0.4  # its boxes are loose
UPRIGHT = 1.8  # objects whose height is this many widths are taken for people, and others for faces
HALF_SURE = 10  # a box that this many windows agree on scores 0.5


class CascadeModel(Model):
    cascade: (
        Literal[
            "frontalface_default",
            "frontalface_alt",
            "frontalface_alt2",
            "frontalface_alt_tree",
            "profileface",
            "fullbody",
            "upperbody",
            "lowerbody",
        ]
        | None
    ) = None
    """One of OpenCV's Haar cascades. `fullbody` for tall objects, and otherwise `frontalface_alt2`."""
    stages: Count | None = None
    """Use only the cascade's first stages, which let more windows through."""


class CascadePredict(Predict):
    scale_step: Annotated[float, Field(ge=1.01, le=2)] = 1.1
    """The ratio between the sizes of window that are tried."""
    min_neighbours: Count = 1
    """A box needs more windows than this to agree on it."""
    equalise: bool = False
    """Equalise the canvas's histogram first."""


class CascadeRecipe(Recipe):
    model: CascadeModel = CascadeModel()
    predict: CascadePredict = CascadePredict()


class ViolaJonesTrainer(Trainer[CascadeRecipe]):
    recipe = CascadeRecipe
    abilities = Abilities(torch=False)

    def resolve(self, recipe: CascadeRecipe, data: Dataset) -> CascadeRecipe:
        one_class(data, "trainer", "a Haar cascade")
        is_tall = np.median(np.divide(*sides(data.objects.flat.boxes).T)) < 1 / UPRIGHT
        model = recipe.model.but(cascade=recipe.model.cascade or ("fullbody" if is_tall else "frontalface_alt2"))
        if model.stages:
            cascade_text(model)
        recipe = between_views(recipe, SAME_OBJECT_IOU)  # within one, OpenCV groups the windows
        return resolve_shared(recipe.but(model=model, train=recipe.train.but(epochs=1)), data)

    def train(self, job: Job[CascadeRecipe], handle: Handle) -> Weights:
        cv2.setNumThreads(job.device.threads)
        text = cascade_text(job.recipe.model)
        windows = partial(_finder(text), settings=CascadePredict())
        shares = fit_shares(Canvases(job.data, job.recipe.input), windows, np.array([0.0, 0, 1, 1]))
        handle.report(1, {})
        return {"cascade": np.frombuffer(text.encode(), np.uint8), "shares": shares}

    def load(self, recipe: CascadeRecipe, classes: tuple[Category, ...], weights: Weights, device: Device) -> Detector:
        cv2.setNumThreads(device.threads)
        find = _finder(weights["cascade"].tobytes().decode())

        def detect(canvases: Array, settings: Any) -> list[Detections]:
            found = [find(canvas, settings) for canvas in canvases]
            return [each.but(boxes=within(each.boxes, weights["shares"])) for each in found]

        return detect


def cascade_text(model: CascadeModel) -> str:
    """The XML, with the licence that heads it."""
    text = Path(cv2.data.haarcascades, f"haarcascade_{model.cascade}.xml").read_text("utf-8")
    if model.stages is None:
        return text
    storage = ElementTree.fromstring(text)
    [stages], [count] = storage.iter("stages"), storage.iter("stageNum")
    if model.stages > len(stages):
        raise SettingError("model.stages", f"{model.cascade} has {len(stages)} stages. Write that many, or fewer.")
    del stages[model.stages :]
    count.text = str(model.stages)
    return text.partition("<opencv_storage>")[0] + ElementTree.tostring(storage, "unicode")


def _finder(text: str) -> Callable[..., Detections]:
    storage = cv2.FileStorage(text, cv2.FILE_STORAGE_READ | cv2.FILE_STORAGE_MEMORY)
    cascade, lock = cv2.CascadeClassifier(), threading.Lock()  # it keeps the image, and cameras share a model
    cascade.read(storage.getFirstTopLevelNode())

    def find(canvas: Array, settings: CascadePredict) -> Detections:
        grey = cv2.cvtColor(canvas, cv2.COLOR_RGB2GRAY)
        grey = cv2.equalizeHist(grey) if settings.equalise else grey
        with lock:
            windows, votes = cascade.detectMultiScale2(grey, settings.scale_step, settings.min_neighbours)
        boxes, scores = np.reshape(windows, (-1, 4)), np.ravel(votes) / (np.ravel(votes) + HALF_SURE)
        boxes[:, 2:] += boxes[:, :2]
        order = np.lexsort([*boxes.T, -scores])  # OpenCV's own order depends on its threads
        return Detections(boxes, scores)[order[scores[order] >= settings.min_score][: settings.max_candidates]]

    return find
