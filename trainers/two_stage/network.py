"""Faster R-CNN and Cascade R-CNN, from canvases to decoded candidates. Sampling and loss lie outside."""

from typing import cast

import torch
from torch import Tensor, nn

from ablate.protocol import Weights

from ..dense.head import with_background
from ..dense.pyramid import Pyramid, restored
from .geometry import joined_strides, real_joined_strides
from .proposals import ProposalNetwork
from .recipe import STAGES, TwoStageModel
from .rois import JoinedFeatures, LevelFeatures, Pooler, RoiHead


class Network(Pyramid):
    def __init__(self, model: TwoStageModel, classes: int) -> None:
        assert model.strides and model.backbone_stride and model.roi_width and model.proposals
        joined = joined_strides(model) if model.concatenate else []
        super().__init__(model, finer_maps=sum(stride < model.strides[0] for stride in joined))
        self.count, channels, size = model.proposals, self.widths[0], model.roi_size
        self.rpn = ProposalNetwork(model, channels, self.strides, classes)
        pooled_levels = sum(stride <= model.backbone_stride for stride in model.strides)  # the rest only propose
        self.features = (
            JoinedFeatures(self.backbone.channels[-len(joined) :], real_joined_strides(model), channels, size)
            if joined
            else LevelFeatures(self.strides[:pooled_levels], model.strides[0], size)
        )
        self.heads = nn.ModuleList(
            RoiHead(channels * size**2, model.roi_width, classes, stage, model.roi_norm)
            for stage in range(STAGES[model.arch])
        )
        self.settle_norms(model)

    @property
    def stages(self) -> list[RoiHead]:
        return cast(list[RoiHead], list(self.heads))

    def levels_and_pooler(self, canvases: Tensor) -> tuple[list[Tensor], Pooler]:
        maps = self.backbone(canvases)
        levels = self.neck(maps[self.finer_maps :])
        return levels, self.features(maps, levels)

    def forward(self, canvases: Tensor) -> tuple[Tensor, Tensor]:
        """[B, H, W, 3] uint8 to boxes [B, proposals, 4] and scores [B, proposals, classes]. Padding scores -1."""
        levels, pool = self.levels_and_pooler(canvases)
        boxes, real = self.rpn.propose(levels, self.rpn.grid(levels), self.count)
        votes = []
        for head in self.stages:
            logits, offsets = head(pool(boxes))
            boxes = head.refined(boxes, offsets)
            votes.append(logits)
        scores = with_background(torch.stack(votes).mean(0)).softmax(-1)[..., 1:]
        return boxes, torch.where(real[..., None], scores, -1.0)


def restored_network(model: TwoStageModel, classes: int, weights: Weights) -> Network:
    return restored(lambda: Network(model, classes), weights)
