"""Hard negative mining as a second round (Sun et al., 2018)."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, distributed, nn

from ablate.boxes.detections import Array, Detections, DetectionSet
from ablate.boxes.nms import Decay, nms
from ablate.data.dataset import ALL_CLASSES, Dataset
from ablate.inference.detector import Detector
from ablate.inference.predict import predict_dataset
from ablate.recipe import Predict

from ..dense.box_math import area, intersection, iou
from ..pipeline.loader import Loader
from .recipe import TwoStageRecipe

NO_CLASS = ALL_CLASSES - 1  # as a region of no class, a hard negative follows its image through every augmentation
DISTINCT_IOU = 0.5  # mistakes that overlap more are one


class Miner(nn.Module):
    """`boxes` [images, most, 4] holds each image's mistakes in its own pixels, and so goes into every checkpoint."""

    boxes: Tensor

    def __init__(self, recipe: TwoStageRecipe, loader: Loader) -> None:
        super().__init__()
        assert recipe.loss.roi_samples is not None
        self.recipe, self.loader = recipe, loader
        self.register_buffer("boxes", torch.zeros(len(loader.data), recipe.loss.roi_samples // 4, 4))

    def loader_at(self, epoch: int, detector: Detector) -> Loader:
        assert self.recipe.train.first_round is not None
        if epoch < self.recipe.train.first_round:
            return self.loader
        if epoch == self.recipe.train.first_round:
            self._mine(detector)
        return replace(self.loader, data=with_negatives(self.loader.data, self.boxes.cpu().numpy()))

    def _mine(self, detector: Detector) -> None:
        """Each rank takes a share of the images, and sees them as in training."""
        recipe, settings, loader = self.recipe, self.recipe.input, self.loader
        assert recipe.train.hard_score is not None
        predict = Predict(
            size=settings.size,
            tiles=settings.tiles,
            tile_overlap=settings.tile_overlap,
            min_score=recipe.train.hard_score,
        )
        share = np.arange(loader.rank, len(loader.data), loader.ranks)
        data = loader.data.take(share)
        found = nms(predict_dataset(detector, data, settings, predict), Decay.GREEDY, DISTINCT_IOU)
        for index, boxes, truth, labelled in zip(share, found, data.truth, data.labelled, strict=True):
            wrong = mistakes(boxes, truth, labelled, recipe.loss.positive_iou)[: self.boxes.shape[1]]
            self.boxes[index, : len(wrong)] = wrong
        if loader.ranks > 1:
            distributed.all_reduce(self.boxes)


def mistakes(found: Detections, truth: Detections, labelled: Array, positive_iou: float) -> Tensor:
    """[N, 4] the boxes of a labelled class that fit no object, and lie in no ignore region."""
    boxes, labels = torch.from_numpy(found.boxes[labelled[found.labels]])[:, None], torch.from_numpy(truth.boxes)
    inside = (2 * intersection(boxes, labels) > area(boxes)) & torch.from_numpy(truth.extras["ignore"])
    return boxes[~((iou(boxes, labels) >= positive_iou) | inside).any(1), 0]


def with_negatives(data: Dataset, negatives: Array) -> Dataset:
    images = []
    for truth, padded in zip(data.truth, negatives, strict=True):
        boxes = padded[padded[:, 2] > padded[:, 0]]
        regions = Detections(boxes, None, np.full(len(boxes), NO_CLASS), {"ignore": np.ones(len(boxes), bool)})
        images.append(Detections.concatenate([truth, regions]))
    return replace(data, truth=DetectionSet.stack(images))
