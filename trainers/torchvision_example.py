"""A second trainer, to copy from: torchvision's RetinaNet from scratch, on the shared loop and input pipeline."""

from typing import Any, Literal

from ablate.boxes.detections import Array, Detections
from ablate.data.dataset import Category, Dataset
from ablate.inference.detector import Detector
from ablate.protocol import Abilities, Device, Handle, Job, Trainer, Weights
from ablate.recipe import Model, Predict

from .settings import LoopRecipe, labelled_images, resolve_loop


class TorchvisionModel(Model):
    backbone: Literal["resnet18", "resnet34", "resnet50"] = "resnet18"


class TorchvisionRecipe(LoopRecipe):
    model: TorchvisionModel = TorchvisionModel()


class TorchvisionTrainer(Trainer[TorchvisionRecipe]):
    recipe = TorchvisionRecipe
    abilities = Abilities(resume=True, candidates=True, workers=True, tiles=True, warm_start=True)

    def resolve(self, recipe: TorchvisionRecipe, data: Dataset) -> TorchvisionRecipe:
        return resolve_loop(recipe, labelled_images(data, recipe.input), lr_factor=0.15)  # its head has no norms

    def train(self, job: Job[TorchvisionRecipe], handle: Handle) -> Weights:
        from .devices import training_process
        from .loop import fit
        from .pipeline.loader import Loader
        from .state import warm_start, weights_of

        with training_process(job) as device:
            loader = Loader.for_job(job, labelled_images(job.data, job.recipe.input))
            objective = _build(job.recipe, len(job.data.classes))
            warm_start(objective, job.initial or {})
            return weights_of(fit(objective, loader, job, handle, device, _detector))

    def load(
        self, recipe: TorchvisionRecipe, classes: tuple[Category, ...], weights: Weights, device: Device
    ) -> Detector:
        from .devices import claim_device
        from .state import load_weights

        module = _build(recipe, len(classes))
        load_weights(module, weights)
        return _detector(module.to(claim_device(device)))


def _build(recipe: TorchvisionRecipe, classes: int) -> Any:
    from torch import nn
    from torchvision.models.detection import RetinaNet
    from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

    from .state import mark_class_rows

    class Objective(nn.Module):  # the loop wants a module from a batch to named losses
        def __init__(self) -> None:
            super().__init__()
            options = {"weights": None, "norm_layer": nn.BatchNorm2d, "trainable_layers": 5}
            backbone = resnet_fpn_backbone(backbone_name=recipe.model.backbone, returned_layers=[2, 3, 4], **options)
            self.net = RetinaNet(backbone, classes, anchor_generator=_anchors(), nms_thresh=1.0)  # ablate suppresses
            self.net.transform.resize = lambda image, target: (image, target)  # and has already resized
            mark_class_rows(self.net.head.classification_head.cls_logits, 9)  # per anchor; lets retraining add classes

        def forward(self, batch: Any) -> Any:
            truth = zip(batch.objects.boxes, batch.objects.labels, batch.objects.valid, strict=True)
            targets = [{"boxes": boxes[valid], "labels": labels[valid]} for boxes, labels, valid in truth]
            return self.net(list(batch.images.permute(0, 3, 1, 2) / 255), targets)

    return Objective()


def _anchors() -> Any:
    from torchvision.models.detection.anchor_utils import AnchorGenerator

    return AnchorGenerator([(side, 1.26 * side, 1.59 * side) for side in (16, 32, 64, 128)], [(0.5, 1, 2)] * 4)


def _detector(module: Any) -> Detector:
    import torch

    def detect(canvases: Array, settings: Predict) -> list[Detections]:
        net = module.net.eval()
        net.score_thresh = settings.min_score
        net.topk_candidates = net.detections_per_img = settings.max_candidates
        images = torch.tensor(canvases, device=next(net.parameters()).device).permute(0, 3, 1, 2) / 255
        with torch.no_grad():
            found = net(list(images))
        return [Detections(*(each[name].cpu().numpy() for name in ("boxes", "scores", "labels"))) for each in found]

    return detect
