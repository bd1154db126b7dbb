"""Backbones: any timm model, a tiny one of our own, or the user's. All are measured by running them once."""

import math
from dataclasses import dataclass
from itertools import pairwise, takewhile
from typing import Any

import torch
from torch import Tensor, nn

from ablate.errors import SettingError
from ablate.plugins import is_plugin, load_plugin
from ablate.privacy import silence_telemetry
from ablate.protocol import Handle, Weights

from ..state import load_weights, weights_of
from .dilation import remove_strides
from .geometry import last_map_stride
from .layers import conv_block
from .norms import freeze_batch_norms
from .recipe import PyramidModel

IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
PROBE = 64  # the side of the image that measures a backbone
ANY_SIZE = {  # by timm's module: what frees a transformer from the size that it was trained at
    **{family: {"dynamic_img_size": True} for family in ("vision_transformer", "deit", "eva")},
    **{family: {"strict_img_size": False} for family in ("swin_transformer", "swin_transformer_v2")},
}
TINY_WIDTHS = {4: 24, 8: 48, 16: 96, 32: 128}


class Tiny(nn.Module):
    """Small enough to learn from scratch in under a minute on one core."""

    def __init__(self, deepest: int) -> None:
        super().__init__()
        self.stem = conv_block(3, 16, nn.BatchNorm2d(16), stride=2)
        widths = [16] + [width for stride, width in TINY_WIDTHS.items() if stride <= deepest]
        self.downs = nn.ModuleList(
            conv_block(before, width, nn.BatchNorm2d(width), stride=2) for before, width in pairwise(widths)
        )
        self.refines = nn.ModuleList(conv_block(width, width, nn.BatchNorm2d(width)) for width in widths[2:])

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [self.downs[0](self.stem(images))]
        for down, refine in zip(self.downs[1:], self.refines, strict=True):
            coarse = down(maps[-1])
            maps.append(coarse + refine(coarse))
        return maps


@dataclass(frozen=True)
class Layer:
    """A module as the probe met it, with the strides of its input and output."""

    module: nn.Module
    before: int
    after: int


class Backbone(nn.Module):
    """Canvases [B, H, W, 3] uint8 in; maps from the finest level's stride to `backbone_stride` out."""

    mean: Tensor
    std: Tensor

    def __init__(self, model: PyramidModel) -> None:
        super().__init__()
        assert model.strides is not None and model.backbone_stride is not None
        self.name = model.backbone
        self.body = _body(model.backbone, model.backbone_stride)
        colours = getattr(self.body, "pretrained_cfg", IMAGENET)
        for name in ("mean", "std"):
            self.register_buffer(name, 255 * torch.tensor(colours[name]))

        maps, layers = _probe(self.body)
        if any(PROBE % each.shape[2] for each in maps):
            raise SettingError("model.backbone", f"the strides of {self.name}'s maps are not powers of 2. Use another.")
        # HRNet runs its coarsest branch even when that feeds no level.
        self.multiple = max([model.backbone_stride, *(layer.after for layer in layers if layer.after < PROBE)])
        offered = {round(PROBE / each.shape[2]): index for index, each in enumerate(maps)}  # the deepest of each stride
        wanted = [stride for stride in (4, 8, 16, 32) if model.strides[0] <= stride <= model.backbone_stride]
        # A stride that the backbone lacks (a ViT has only one) is resampled from the nearest that it has.
        nearest = [min(offered, key=lambda have: abs(math.log(have / stride))) for stride in wanted]
        self.picks = [(offered[have], have / stride) for have, stride in zip(nearest, wanted, strict=True)]
        self.channels = [maps[index].shape[1] for index, _ in self.picks]
        # A 1x1 output belongs to a squeeze-and-excite gate, which does not end its stage.
        early = takewhile(lambda layer: layer.after <= (model.frozen_stride or 0) or layer.after == PROBE, layers)
        self.early = [layer.module for layer in early]
        if model.dilated_stages:
            self._remove_strides(layers, last_map_stride(model))

    def _remove_strides(self, layers: list[Layer], limit: int) -> None:
        refusal = SettingError("model.last_stride", f"{self.name} has no plain stride that can be removed. Write 2.")
        remove_strides([(layer.module, layer.before, layer.after) for layer in layers], limit)
        try:
            maps, _ = _probe(self.body)
        except RuntimeError as error:  # branches whose sizes no longer agree, as in HRNet
            raise refusal from error
        if any(factor != 1 for _, factor in self.picks) or maps[self.picks[-1][0]].shape[2] != PROBE // limit:
            raise refusal

    def load_pretrained(self, handle: Handle) -> None:
        """The user's own backbone loads its weights itself."""
        if not is_plugin(self.name):
            load_weights(self.body, handle.pinned(f"timm/{self.name}", lambda: _download(self.name)))

    def freeze_early_layers(self) -> None:
        """They then need no backward pass, which is dearest where maps are largest."""
        for module in self.early:
            for parameter in module.parameters(recurse=False):
                parameter.requires_grad_(False)
        freeze_batch_norms(self.body, only=self.early)
        self.early = []

    def forward(self, canvases: Tensor) -> list[Tensor]:
        # By whole rows, as broadcasting over 3 colours does not vectorise.
        mean, std = (each.expand(3).repeat(canvases.shape[2]) for each in (self.mean, self.std))
        images = ((canvases.flatten(2).float() - mean) / std).reshape(canvases.shape)
        # Padded so that each map is exactly half the one before, whatever the canvas.
        bottom, right = ((self.multiple - side % self.multiple) % self.multiple for side in canvases.shape[1:3])
        images = nn.functional.pad(images, (0, 0, 0, right, 0, bottom))
        maps = _maps(self.body, images.permute(0, 3, 1, 2))  # channels-last in memory
        return [
            maps[index] if factor == 1 else nn.functional.interpolate(maps[index], scale_factor=factor, mode="bilinear")
            for index, factor in self.picks
        ]


def _maps(body: nn.Module, images: Tensor) -> list[Tensor]:
    if getattr(body, "output_fmt", None) == "NHWC":
        return [each.permute(0, 3, 1, 2) for each in body(images)]
    return list(body(images))


def _body(name: str, deepest: int) -> nn.Module:
    if name == "tiny":
        return Tiny(deepest)
    if is_plugin(name):
        return load_plugin(name)()
    with torch.device("meta"):
        stages = _timm_features(name).feature_info.info
    last_of_stride = {stage["reduction"]: index for index, stage in enumerate(stages)}
    kept = [index for stride, index in last_of_stride.items() if stride <= max(deepest, min(last_of_stride))]
    body = _timm_features(name, out_indices=kept)
    if "stage" in stages[kept[-1]] and hasattr(body, "blocks"):  # timm leaves MobileNets and EfficientNets uncut
        body.blocks = body.blocks[: stages[kept[-1]]["stage"]]
    return body


def _timm_features(name: str, **options: object) -> Any:
    silence_telemetry()
    import timm  # takes seconds, which `tiny` is spared

    if getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False):
        family = timm.models.model_entrypoint(name.partition(".")[0]).__module__.rpartition(".")[2]
        if family not in ANY_SIZE:
            raise SettingError("model.backbone", f"{name} takes only one input size. Use a ViT, a Swin or a ConvNet.")
        options |= ANY_SIZE[family]
    return timm.create_model(name, features_only=True, **options)


def _download(name: str) -> Weights:
    with torch.random.fork_rng(devices=[]):  # only a store's first training downloads, and must equal the others
        try:
            return weights_of(_timm_features(name, pretrained=True))
        except (OSError, RuntimeError) as error:
            advice = "Connect to the network once, or write false to train from scratch."
            raise SettingError("model.pretrained", f"cannot fetch the weights of {name} ({error}). {advice}") from error


def _probe(body: nn.Module) -> tuple[list[Tensor], list[Layer]]:
    layers = []

    def note(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if inputs and all(isinstance(each, Tensor) and each.ndim == 4 for each in (inputs[0], output)):
            layers.append(Layer(module, round(PROBE / inputs[0].shape[2]), round(PROBE / output.shape[2])))

    hooks = [module.register_forward_hook(note) for module in body.modules()]
    with torch.no_grad():
        maps = _maps(body.eval(), torch.zeros(1, 3, PROBE, PROBE))
    for hook in hooks:
        hook.remove()
    return maps, layers
