"""The dense network, from canvases to decoded candidates. Assignment and loss lie outside it."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ablate.boxes.detections import Array, Detections
from ablate.errors import SettingError
from ablate.inference.detector import Detector, top_candidates
from ablate.plugins import load_plugin
from ablate.protocol import Weights
from ablate.recipe import Predict

from ..devices import true_fp32
from ..state import load_weights
from .backbones import PROBE, Backbone
from .geometry import real_strides
from .head import Head
from .necks import NECKS, SSDNeck
from .norms import GroupNorm, SyncNorm, freeze_batch_norms, replace_batch_norms
from .recipe import MODEL_PRESETS, DenseModel, DenseRecipe

HEAD_ANCHOR_STRIDES = 2  # the side of the head branch's square anchors


class Network(nn.Module):
    """With `heads`, a second branch on the finest levels detects people's heads."""

    def __init__(self, recipe: DenseRecipe, classes: int, heads: bool) -> None:
        super().__init__()
        model = recipe.model
        self.strides = real_strides(model)
        self.backbone = Backbone(model)
        self.neck = _neck(model, self.backbone.channels, self.strides)
        with torch.no_grad():
            self.widths = [level.shape[1] for level in self.eval().levels(torch.zeros(1, PROBE, PROBE, 3))]
        if len(self.widths) != len(self.strides):
            raise SettingError("model.neck", f"it gave {len(self.widths)} maps. Give one per stride: {self.strides}.")
        self.head = Head(model, self.widths, self.strides, classes, softmax=recipe.loss.classes == "cross_entropy")
        self.head_branch = _head_branch(model, self.widths, self.strides) if heads else None
        self.backbone.freeze_early_layers()
        self._set_norm(model)

    def levels(self, canvases: Tensor) -> list[Tensor]:
        return self.neck(self.backbone(canvases))

    def forward(self, canvases: Tensor) -> tuple[Tensor, ...]:
        """[B, H, W, 3] uint8 to boxes [B, A, 4] and scores [B, A, classes]; then the same for any head branch."""
        levels = self.levels(canvases)
        if self.head_branch is None:
            return self.head.candidates(levels)
        return *self.head.candidates(levels), *self.head_branch.candidates(levels[: len(self.head_branch.strides)])

    def _set_norm(self, model: DenseModel) -> None:
        if model.norm == "bn":
            return
        if model.norm == "frozen":
            changed = freeze_batch_norms(self.backbone)
        else:
            changed = replace_batch_norms(self, SyncNorm if model.norm == "sync" else GroupNorm)
        if not changed:
            raise SettingError(
                "model.norm", f"{model.backbone} trains no BatchNorm for {model.norm} to change. Write bn."
            )


def restored_network(recipe: DenseRecipe, classes: int, weights: Weights) -> Network:
    with torch.random.fork_rng(devices=[]):
        network = Network(recipe, classes, heads=bool(recipe.model.export_heads))
    load_weights(network, weights)
    return network.to(memory_format=torch.channels_last).eval()


def as_detector(network: Network) -> Detector:
    """Runs in fp32. It leaves the network in eval mode, and its weights and statistics as they were."""

    def detect(canvases: Array, settings: Predict) -> Sequence[Detections]:
        device = network.head.shapes.device
        with torch.no_grad(), true_fp32(device):
            boxes, scores = network.eval()(torch.tensor(canvases, device=device))[:2]
        return top_candidates(boxes.cpu().numpy(), scores.cpu().numpy(), settings)

    return detect


def _neck(model: DenseModel, inputs: list[int], strides: list[int]) -> nn.Module:
    assert model.neck is not None
    if model.neck == "ssd":
        return SSDNeck(inputs, model.channels or 0, strides, vgg=model.backbone.startswith("vgg"))
    assert model.channels is not None
    return (NECKS.get(model.neck) or load_plugin(model.neck))(inputs, model.channels, strides)


def _head_branch(model: DenseModel, widths: list[int], strides: list[int]) -> Head:
    """The compact head, whatever the architecture, so that this factor means the same in every study."""
    assert model.strides is not None
    anchors = tuple(((float(HEAD_ANCHOR_STRIDES * stride),) * 2,) for stride in model.strides[:2])
    branch = model.but(**MODEL_PRESETS["compact"]).but(anchors=anchors, head_convs=min(model.head_convs or 0, 1))
    return Head(branch, widths[:2], strides[:2], classes=1, softmax=False)
