"""Faster R-CNN and Cascade R-CNN, as a trainer."""

from pathlib import Path

from ablate.data.dataset import Category, Dataset
from ablate.inference.detector import Detector
from ablate.protocol import Abilities, Cost, Device, Handle, Job, Trainer, Weights

from ..dense.anchor_sets import coverage
from ..dense.cost import with_backbone_cost
from ..dense.geometry import real_strides
from ..dense.pyramid_defaults import boxes_on_canvas
from ..settings import labelled_images
from . import defaults
from .geometry import anchors_of
from .recipe import STAGES, TwoStageRecipe


class TwoStageTrainer(Trainer[TwoStageRecipe]):
    recipe = TwoStageRecipe
    abilities = Abilities(resume=True, candidates=True, onnx=True, workers=True, tiles=True, warm_start=True)

    def resolve(self, recipe: TwoStageRecipe, data: Dataset) -> TwoStageRecipe:
        return defaults.resolve(recipe, data)

    def modules(self, recipe: TwoStageRecipe) -> list[str]:
        return [f"{__package__}.training"]

    def facts(self, recipe: TwoStageRecipe, data: Dataset) -> dict[str, float]:
        boxes = boxes_on_canvas(labelled_images(data, recipe.input), recipe.input)
        return coverage(boxes, anchors_of(recipe.model), real_strides(recipe.model), 0.5)

    def cost(self, recipe: TwoStageRecipe, data: Dataset) -> Cost | None:
        model = recipe.model
        assert model.channels and model.roi_width and recipe.loss.roi_samples
        conv, strides = 9 * model.channels**2, real_strides(model)
        heads = STAGES[model.arch] * model.roi_width * (model.channels * model.roi_size**2 + model.roi_width)
        per_pixel = sum(4 * conv / stride**2 for stride in strides)  # the neck both ways, and the proposals forward
        weights = heads + conv * (len(strides) + 1)
        return with_backbone_cost(recipe, model, len(data), per_pixel, weights, 3 * heads * recipe.loss.roi_samples)

    def train(self, job: Job[TwoStageRecipe], handle: Handle) -> Weights:
        from .training import train

        return train(job, handle)

    def load(self, recipe: TwoStageRecipe, classes: tuple[Category, ...], weights: Weights, device: Device) -> Detector:
        from ..dense.pyramid import as_detector
        from ..devices import claim_device
        from .network import restored_network

        return as_detector(restored_network(recipe.model, len(classes), weights).to(claim_device(device)))

    def export(self, recipe: TwoStageRecipe, classes: tuple[Category, ...], weights: Weights, path: Path) -> None:
        from ..dense.export import export_onnx
        from .network import restored_network

        export_onnx(restored_network(recipe.model, len(classes), weights), path)
