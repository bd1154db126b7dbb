"""Group Pose (Liu et al., 2023), as a trainer."""

from pathlib import Path

from ablate.data.dataset import Category, Dataset
from ablate.inference.detector import Detector
from ablate.protocol import Abilities, Cost, Device, Handle, Job, Trainer, Weights

from ..dense.cost import with_backbone_cost
from ..dense.geometry import real_strides
from . import defaults
from .recipe import PoseRecipe


class GroupPoseTrainer(Trainer[PoseRecipe]):
    recipe = PoseRecipe
    abilities = Abilities(resume=True, onnx=True, workers=True, warm_start=True, keypoints=True)

    def resolve(self, recipe: PoseRecipe, data: Dataset) -> PoseRecipe:
        return defaults.resolve(recipe, data)

    def modules(self, recipe: PoseRecipe) -> list[str]:
        return [f"{__package__}.training"]

    def cost(self, recipe: PoseRecipe, data: Dataset) -> Cost | None:
        model = recipe.model
        assert model.channels and model.people and model.keypoints
        square, strides = model.channels**2, real_strides(model)  # the weights of one linear layer
        per_cell = square * (12 + 8 * model.encoder_layers + model.decoder_layers)
        per_query = 18 * square * model.decoder_layers
        per_pixel = 3 * per_cell * sum(stride**-2 for stride in strides)
        per_view = 3 * per_query * model.people * (model.keypoints + 1)
        return with_backbone_cost(recipe, model, len(data), per_pixel, per_cell + per_query, per_view)

    def train(self, job: Job[PoseRecipe], handle: Handle) -> Weights:
        from .training import train

        return train(job, handle)

    def load(self, recipe: PoseRecipe, classes: tuple[Category, ...], weights: Weights, device: Device) -> Detector:
        from ..devices import claim_device
        from .network import restored_network

        return restored_network(recipe.model, len(classes), weights).to(claim_device(device)).detect

    def export(self, recipe: PoseRecipe, classes: tuple[Category, ...], weights: Weights, path: Path) -> None:
        import onnx

        from ..dense.export import export_onnx
        from .network import restored_network

        export_onnx(restored_network(recipe.model, len(classes), weights), path)
        model = onnx.load(path)
        third = model.graph.output[2]  # the exporter names only the boxes and the scores
        model.graph.node.append(onnx.helper.make_node("Identity", [third.name], ["keypoints"]))
        third.name = "keypoints"
        onnx.save(model, path)
