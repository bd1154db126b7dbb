"""One training of the dense detector. This module and what it imports decide the result."""

import numpy as np

from ablate.data.heads import heads_from_keypoints
from ablate.protocol import Handle, Job, Weights

from ..devices import training_process
from ..loop import fit
from ..pipeline.loader import Loader
from ..settings import labelled_images, with_targets
from ..state import weights_of
from .objective import Objective
from .pyramid import as_detector
from .recipe import DenseRecipe


def train(job: Job[DenseRecipe], handle: Handle) -> Weights:
    recipe = job.recipe
    with training_process(job) as device:
        objective = Objective(recipe, len(job.data.classes))
        objective.network.load_first_weights(job, handle)
        network = fit(objective, loader_for(job), job, handle, device, lambda each: as_detector(each.network)).network
        if not recipe.model.export_heads:
            network.head_branch = None
        return weights_of(network)


def loader_for(job: Job[DenseRecipe]) -> Loader:
    """Images that label only heads are used only when heads are co-trained."""
    model, data = job.recipe.model, job.data
    if model.heads == "none":
        return Loader.for_job(job, labelled_images(data, job.recipe.input), masks=model.masks)
    if model.heads == "keypoints":
        data = heads_from_keypoints(data)
    assert data.heads_labelled is not None
    data = data.take(np.flatnonzero(data.labelled.any(axis=1) | data.heads_labelled))
    return Loader.for_job(job, with_targets(data, job.recipe.input), heads=True, masks=model.masks)
