"""The dense one-stage detector, as a trainer. SSD, RetinaNet and ATSS are choices of its parts."""

from pathlib import Path
from typing import cast

from ablate.data.dataset import Category, Dataset
from ablate.inference.detector import Detector
from ablate.protocol import Abilities, Cost, Device, Handle, Job, Trainer, Weights

from ..settings import labelled_images
from . import defaults
from .anchor_sets import coverage
from .cost import training_cost
from .geometry import real_strides
from .pyramid_defaults import boxes_on_canvas
from .recipe import OWN_ANCHORS, DenseRecipe, Shapes


class DenseTrainer(Trainer[DenseRecipe]):
    recipe = DenseRecipe
    abilities = Abilities(resume=True, candidates=True, onnx=True, workers=True, tiles=True, warm_start=True)

    def resolve(self, recipe: DenseRecipe, data: Dataset) -> DenseRecipe:
        return defaults.resolve(recipe, data)

    def modules(self, recipe: DenseRecipe) -> list[str]:
        return [f"{__package__}.training"]

    def facts(self, recipe: DenseRecipe, data: Dataset) -> dict[str, float]:
        if recipe.model.arch in (*OWN_ANCHORS, "yolo"):  # none of these matches fixed anchors by IoU
            return {}
        boxes = boxes_on_canvas(labelled_images(data, recipe.input), recipe.input)
        anchors = cast(tuple[Shapes, ...], recipe.model.anchors)
        return coverage(boxes, anchors, real_strides(recipe.model), recipe.loss.positive_iou or 0.5)

    def cost(self, recipe: DenseRecipe, data: Dataset) -> Cost | None:
        return training_cost(recipe, len(data))

    def train(self, job: Job[DenseRecipe], handle: Handle) -> Weights:
        from .training import train

        return train(job, handle)

    def load(self, recipe: DenseRecipe, classes: tuple[Category, ...], weights: Weights, device: Device) -> Detector:
        from ..devices import claim_device
        from .network import restored_network
        from .pyramid import as_detector

        return as_detector(restored_network(recipe, len(classes), weights).to(claim_device(device)))

    def export(self, recipe: DenseRecipe, classes: tuple[Category, ...], weights: Weights, path: Path) -> None:
        from .export import export_onnx
        from .network import restored_network

        export_onnx(restored_network(recipe, len(classes), weights), path)
