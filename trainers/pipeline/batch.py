"""A batch of canvases with padded labels, as tensors."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ablate.boxes.detections import Array, Detections
from ablate.data.dataset import ALL_CLASSES


@dataclass(frozen=True)
class Truth:
    """Boxes are xyxy in canvas pixels. Each image is padded to G objects and R ignore regions, at least one of each."""

    boxes: Tensor  # [B, G, 4]
    labels: Tensor  # [B, G] int64
    valid: Tensor  # [B, G] bool; False for padding
    regions: Tensor  # [B, R, 4]
    region_classes: Tensor  # [B, R, classes] bool: the classes that each region hides; none for padding
    labelled: Tensor  # [B, classes] bool
    masks: Tensor | None = None  # [B, G, M, M] uint8
    mask_frames: Tensor | None = None  # [B, G, 4] the box that each mask fills; empty where there is no mask
    keypoints: Tensor | None = None  # [B, G, K, 3] x, y, and 0 for one that is not labelled

    @classmethod
    def stack(cls, images: Sequence[Detections], labelled: Array) -> Self:
        objects = [image[~image.extras["ignore"]] for image in images]
        regions = [image[image.extras["ignore"]] for image in images]
        classes = np.arange(labelled.shape[1])

        def extra(name: str) -> Tensor | None:
            return _padded([image.extras[name] for image in objects]) if name in images[0].extras else None

        return cls(
            boxes=_padded([image.boxes for image in objects]),
            labels=_padded([image.labels for image in objects]).long(),
            valid=_padded([np.ones(len(image), bool) for image in objects]),
            regions=_padded([image.boxes for image in regions]),
            region_classes=_padded(
                [(image.labels[:, None] == classes) | (image.labels[:, None] == ALL_CLASSES) for image in regions]
            ),
            labelled=torch.from_numpy(labelled),
            masks=extra("mask"),
            mask_frames=extra("mask_frame"),
            keypoints=extra("keypoints"),
        )

    def to(self, device: torch.device) -> Self:
        tensors = {field.name: getattr(self, field.name) for field in fields(self)}
        return replace(self, **{name: _sent(each, device) for name, each in tensors.items() if each is not None})


@dataclass(frozen=True)
class Batch:
    images: Tensor  # [B, H, W, 3] uint8 RGB
    objects: Truth
    heads: Truth | None = None

    def to(self, device: torch.device) -> Self:
        return type(self)(_sent(self.images, device), self.objects.to(device), self.heads and self.heads.to(device))


def _sent(tensor: Tensor, device: torch.device) -> Tensor:
    if device.type != "cuda":
        return tensor
    with torch.cuda.device(device):  # a loader thread would otherwise pin through GPU 0
        return tensor.pin_memory().to(device, non_blocking=True)


def _padded(rows: Sequence[Array]) -> Tensor:
    stacked = np.zeros((len(rows), max(1, *map(len, rows)), *rows[0].shape[1:]), rows[0].dtype)
    for slot, each in zip(stacked, rows, strict=True):
        slot[: len(each)] = each
    return torch.from_numpy(stacked)
