"""HOG with a linear SVM (Dalal and Triggs, 2005): trained with hard negative mining, or OpenCV's people detector."""

from dataclasses import replace
from functools import partial
from typing import Literal

import cv2
import numpy as np

from ablate.boxes.overlap import areas
from ablate.data.dataset import Dataset
from ablate.inference.defaults import resolve_shared
from ablate.protocol import Handle, Job, Weights
from ablate.recipe import Predict

from .canvases import Canvases, fit_shares, one_class
from .features import as_blocks
from .settings import WindowModel, WindowPredict, WindowRecipe
from .template import Template, scan, to_weights
from .windows import LEARNING_KEYS, Training, WindowTrainer, with_zoom

PEOPLE_WINDOW = np.array([0.0, 0, 64, 128])
PERSON = np.array([16.0, 16, 48, 112])  # in that window, until it is fitted to the data


class HogModel(WindowModel):
    svm: Literal["trained", "opencv_people"] = "trained"
    """`opencv_people` is OpenCV's built-in detector. Only the place of the box in its window is fitted to the data."""


class HogRecipe(WindowRecipe):
    model: HogModel = HogModel()


class HogTrainer(WindowTrainer[HogRecipe]):
    recipe = HogRecipe

    def resolve(self, recipe: HogRecipe, data: Dataset) -> HogRecipe:
        if recipe.model.svm == "trained":
            return super().resolve(recipe, data)
        one_class(data, "model.svm", "OpenCV's people detector")
        recipe = recipe.but(
            **{name: getattr(recipe, name).but(**dict.fromkeys(k)) for name, k in LEARNING_KEYS.items()}
        )
        recipe = recipe.but(model=recipe.model.but(cells=None), train=recipe.train.but(epochs=1))
        return with_zoom(resolve_shared(recipe, data), data, float(areas(PERSON)))

    def train(self, job: Job[HogRecipe], handle: Handle) -> Weights:
        recipe = job.recipe
        if recipe.model.svm == "trained":
            training = Training(job, handle, recipe.train.epochs)
            training.mine(recipe.train.epochs)
            return to_weights(training.templates)
        assert recipe.model.zoom is not None
        people, corner = opencv_people(), np.tile(PEOPLE_WINDOW[2:], 2)
        confident = Predict(min_score=0.5)  # the SVM's own boundary
        windows = partial(scan, [people], zoom=recipe.model.zoom, levels=WindowPredict().levels, settings=confident)
        shares = fit_shares(Canvases(job.data, recipe.input), windows, PERSON / corner)
        handle.report(1, {})
        return to_weights([replace(people, box=shares * corner)])


def opencv_people() -> Template:
    """Its box is the whole window."""
    svm = np.ravel(cv2.HOGDescriptor.getDefaultPeopleDetector())
    return Template(np.array(0), PEOPLE_WINDOW, as_blocks(svm[:-1], 15, 7), np.array(svm[-1], np.float32))
