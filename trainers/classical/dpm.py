"""A deformable part model (Felzenszwalb et al., 2008): a root filter, and parts at twice its resolution."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import Field
from scipy.ndimage import zoom

from ablate.data.dataset import Dataset
from ablate.protocol import Handle, Job, Weights
from ablate.recipe import Count

from .settings import WindowModel, WindowRecipe, WindowTrain
from .svm import Learner
from .template import Template, to_weights
from .windows import Training, WindowTrainer

FIRST_COST = (0.05, 0, 0.05, 0)


class DpmModel(WindowModel):
    parts: Annotated[int, Field(ge=0, le=16)] = 6
    """Parts per template. With 0, a root filter is trained by the same latent SVM."""
    part_cells: Annotated[int, Field(ge=2, le=10)] | None = None
    """A part's side, in cells of 4 pixels. Chosen so that six parts have about the object's area."""


class DpmTrain(WindowTrain):
    epochs: Count = 2
    """Rounds of the latent SVM. Each places the positives anew, and mines hard negatives."""
    root_epochs: Annotated[int, Field(ge=0)] = 1
    """Rounds of mining for the root filter alone, before its parts are cut from it."""


class DpmRecipe(WindowRecipe):
    model: DpmModel = DpmModel()
    train: DpmTrain = DpmTrain()


class DpmTrainer(WindowTrainer[DpmRecipe]):
    recipe = DpmRecipe

    def resolve(self, recipe: DpmRecipe, data: Dataset) -> DpmRecipe:
        recipe = super().resolve(recipe, data)
        model = recipe.model
        assert model.cells is not None
        side = model.part_cells or int(np.clip(round(np.sqrt(4 * model.cells / 6)), 2, 6))
        return recipe.but(model=model.but(part_cells=side if model.parts else None))

    def train(self, job: Job[DpmRecipe], handle: Handle) -> Weights:
        model, train = job.recipe.model, job.recipe.train
        training = Training(job, handle, train.root_epochs + train.epochs)
        training.mine(train.root_epochs)
        if model.part_cells:
            training.learners = [
                Learner(with_parts(each.template, model.parts, model.part_cells), each.rows)
                for each in training.learners
            ]
        training.mine(train.epochs, latent=True)
        return to_weights(training.templates)


def with_parts(template: Template, count: int, cells: int) -> Template:
    """Cuts parts from the enlarged root, each where the most positive weight is left."""
    shape = np.array(template.root.shape[1:])
    enlarged = zoom(template.root, (1, *((2 * shape + 1) / shape)), order=1)  # the fine blocks of one window
    side = min(cells - 1, *enlarged.shape[1:])  # in blocks
    energy = np.square(np.maximum(enlarged, 0)).sum(axis=0)
    anchors, parts = [], []
    for _ in range(count):
        sums = sliding_window_view(energy, (side, side)).sum(axis=(2, 3))
        top, left = np.unravel_index(sums.argmax(), sums.shape)
        energy[top : top + side, left : left + side] = 0
        anchors.append((top, left))
        parts.append(enlarged[:, top : top + side, left : left + side])
    costs = np.tile(np.array(FIRST_COST, np.float32), (count, 1))
    return replace(template, parts=np.array(parts), anchors=np.array(anchors), costs=costs)
