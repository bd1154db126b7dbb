"""One training of the two-stage detector. This module and what it imports decide the result."""

from functools import partial

from ablate.inference.detector import Detector
from ablate.protocol import Handle, Job, Weights

from ..dense.pyramid import as_detector
from ..devices import training_process
from ..loop import fit
from ..pipeline.loader import Loader
from ..settings import labelled_images
from ..state import weights_of
from .mining import Miner
from .objective import Objective
from .recipe import TwoStageRecipe


def train(job: Job[TwoStageRecipe], handle: Handle) -> Weights:
    recipe = job.recipe
    with training_process(job) as device:
        objective = Objective(recipe, len(job.data.classes))
        objective.network.load_first_weights(job, handle)
        loader, loader_at = Loader.for_job(job, labelled_images(job.data, recipe.input)), None
        if recipe.train.hard_negatives:
            objective.miner = miner = Miner(recipe, loader)
            loader_at = partial(miner.loader_at, detector=_detector(objective))
        return weights_of(fit(objective, loader, job, handle, device, _detector, loader_at).network)


def _detector(objective: Objective) -> Detector:
    return as_detector(objective.network)
