"""RetinaMask's mask branch (Fu et al., 2019). It only shapes the shared features, and is dropped after training."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..pipeline.batch import Truth
from .box_math import area, iou, sizes
from .layers import conv, conv_block

POOLED = 14  # the branch predicts at twice this
DEPTH = 4
MAX_LEVELS = 3
PREDICTED_PER_IMAGE = 4


class MaskBranch(nn.Module):
    def __init__(self, widths: list[int], strides: list[int]) -> None:
        super().__init__()
        channels = widths[0]
        alike = len(set(widths[:MAX_LEVELS])) == 1  # SSD's levels differ in width, so only its finest is read
        self.strides = strides[: MAX_LEVELS if alike else 1]
        self.layers = nn.Sequential(
            *(conv_block(channels, channels) for _ in range(DEPTH)),
            nn.ConvTranspose2d(channels, channels, 2, 2),
            nn.ReLU(),
            conv(channels, 1, 1),
        )

    def forward(self, levels: list[Tensor], boxes: Tensor, image: Tensor, owner: Tensor, truth: Truth) -> Tensor:
        """The loss over the objects that have a mask, and over some of the predicted `boxes` [P, 4] that fit them."""
        from torchvision.ops import roi_align  # takes seconds to import, which other recipes are spared

        assert truth.masks is not None and truth.mask_frames is not None
        has_mask = truth.valid & (area(truth.mask_frames) > 0)
        fits = (has_mask[image, owner] & (iou(boxes, truth.boxes[image, owner]) >= 0.5)).nonzero()[:, 0]
        fits = fits[torch.randperm(len(fits), device=fits.device)[: PREDICTED_PER_IMAGE * len(has_mask)]]
        own_image, own_index = has_mask.nonzero(as_tuple=True)
        image, owner = torch.cat([own_image, image[fits]]), torch.cat([own_index, owner[fits]])
        boxes = torch.cat([truth.boxes[has_mask], boxes[fits].detach()])

        # A box of 224 pixels reads the level at stride 16, as in FPN.
        wanted = torch.log2(area(boxes).sqrt() / POOLED / self.strides[0]).floor().clamp(0, len(self.strides) - 1)
        pooled = boxes.new_zeros(len(boxes), levels[0].shape[1], POOLED, POOLED)
        for index, stride in enumerate(self.strides):
            rows = wanted == index
            regions = torch.cat([image[rows, None], boxes[rows]], 1)
            pooled[rows] = roi_align(levels[index].float(), regions, POOLED, 1 / stride, 2, aligned=True)

        frames, patches = truth.mask_frames[image, owner], truth.masks[image, owner, None] / 255
        in_patch = (boxes - frames[:, :2].repeat(1, 2)) / sizes(frames).repeat(1, 2) * patches.shape[-1]
        regions = torch.cat([torch.arange(len(boxes), device=boxes.device)[:, None], in_patch], 1)
        targets = roi_align(patches, regions, 2 * POOLED, sampling_ratio=2, aligned=True)
        losses = functional.binary_cross_entropy_with_logits(self.layers(pooled), targets, reduction="sum")
        return losses / max(targets.numel(), 1)
