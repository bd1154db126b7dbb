"""A backbone and a neck: the part of a network that the dense and the two-stage detector share."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
from torch import Tensor, nn

from ablate.boxes.detections import Array, Detections
from ablate.errors import SettingError
from ablate.inference.detector import Detector, top_candidates
from ablate.plugins import load_plugin
from ablate.protocol import Handle, Job, Weights
from ablate.recipe import Predict

from ..devices import true_fp32
from ..state import load_weights, warm_start
from .backbones import PROBE, Backbone
from .geometry import real_strides
from .necks import NECKS, SSDNeck
from .norms import GroupNorm, SyncNorm, freeze_batch_norms, replace_batch_norms
from .recipe import PyramidModel

P = TypeVar("P", bound="Pyramid")


class Pyramid(nn.Module):
    """A subclass adds its heads, then calls `settle_norms`. Its `forward` gives decoded boxes and their scores."""

    def __init__(self, model: PyramidModel, finer_maps: int = 0) -> None:
        """The backbone also gives `finer_maps` maps below the first level, which the neck does not read."""
        super().__init__()
        assert model.strides is not None
        self.strides, self.finer_maps = real_strides(model), finer_maps
        self.backbone = Backbone(model.but(strides=(model.strides[0] >> finer_maps,)))
        self.neck = _neck(model, self.backbone.channels[finer_maps:], self.strides)
        with torch.no_grad():
            self.widths = [level.shape[1] for level in self.eval().levels(torch.zeros(1, PROBE, PROBE, 3))]
        if len(self.widths) != len(self.strides):
            raise SettingError("model.neck", f"it gave {len(self.widths)} maps. Give one per stride: {self.strides}.")

    def levels(self, canvases: Tensor) -> list[Tensor]:
        return self.neck(self.backbone(canvases)[self.finer_maps :])

    def load_first_weights(self, job: Job, handle: Handle) -> None:
        if job.initial:
            warm_start(self, job.initial)
        elif job.recipe.model.pretrained:
            self.backbone.load_pretrained(handle)

    def settle_norms(self, model: PyramidModel) -> None:
        self.backbone.freeze_early_layers()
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


def restored(build: Callable[[], P], weights: Weights) -> P:
    with torch.random.fork_rng(devices=[]):
        network = build()
    load_weights(network, weights)
    return network.to(memory_format=torch.channels_last).eval()


def as_detector(network: Pyramid) -> Detector:
    """Runs in fp32. It leaves the network in eval mode, and its weights and statistics as they were."""

    def detect(canvases: Array, settings: Predict) -> Sequence[Detections]:
        device = network.backbone.mean.device
        with torch.no_grad(), true_fp32(device):
            boxes, scores = network.eval()(torch.tensor(canvases, device=device))[:2]
        return top_candidates(boxes.cpu().numpy(), scores.cpu().numpy(), settings)

    return detect


def _neck(model: PyramidModel, inputs: list[int], strides: list[int]) -> nn.Module:
    assert model.neck is not None
    if model.neck == "ssd":
        return SSDNeck(inputs, model.channels or 0, strides, vgg=model.backbone.startswith("vgg"))
    assert model.channels is not None
    return (NECKS.get(model.neck) or load_plugin(model.neck))(inputs, model.channels, strides)
