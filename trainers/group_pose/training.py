"""One training of Group Pose. This module and what it imports decide the result."""

import math

import numpy as np
import torch

from ablate.boxes.detections import Array, Detections
from ablate.protocol import Handle, Job, Weights

from ..devices import training_process
from ..loop import fit
from ..pipeline.loader import Loader
from ..pipeline.sample import Sample
from ..settings import labelled_images
from ..state import weights_of
from .objective import Objective
from .recipe import PoseRecipe


class PoseLoader(Loader):
    """Its samples have keypoints. It takes whole frames only."""

    def _view(self, view: int, rng: np.random.Generator) -> Sample:
        assert math.prod(self.settings.tiles) == 1
        sample = super()._view(view, rng)
        scale = np.append(np.divide(sample.size, self.data.images[view].size), 1)
        sample.objects.extras["keypoints"] = (self.data.truth[view].extras["keypoints"] * scale).astype(np.float32)
        return sample


def loader_for(job: Job[PoseRecipe]) -> Loader:
    return PoseLoader.for_job(job, labelled_images(job.data, job.recipe.input))


def usual_pose(people: Detections) -> Array:
    """[K, 2] each keypoint's median place, from its box's centre and in its sides. 0 if it is never labelled."""
    points, low, high = people.extras["keypoints"], people.boxes[:, None, :2], people.boxes[:, None, 2:]
    places = (points[..., :2] - (low + high) / 2) / np.maximum(high - low, 1)
    return np.ma.median(np.ma.masked_where(points[..., [2, 2]] <= 0, places), axis=0).filled(0)


def train(job: Job[PoseRecipe], handle: Handle) -> Weights:
    with training_process(job) as device:
        objective, loader = Objective(job.recipe, len(job.data.classes)), loader_for(job)
        objective.network.usual_pose.copy_(torch.from_numpy(usual_pose(loader.data.objects.flat)))
        objective.network.load_first_weights(job, handle)
        trained = fit(objective, loader, job, handle, device, lambda each: each.network.detect)
        return weights_of(trained.network)
