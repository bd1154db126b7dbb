"""Group Pose, from canvases to people. Matching and loss lie outside."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from ablate.boxes.detections import Array, Detections
from ablate.inference.detector import top_candidates
from ablate.protocol import Weights
from ablate.recipe import Predict

from ..dense.grid import Grid
from ..dense.pyramid import Pyramid, restored
from ..devices import true_fp32
from .layers import DecoderLayer, EncoderLayer
from .poses import PoseHead, Poses
from .recipe import PoseModel

ANCHOR = (3.0, 6.0)  # the box that a cell starts from, in strides


class Network(Pyramid):
    anchors: Tensor
    usual_pose: Tensor  # [K, 2] from the box's centre, in its sides; of the training data

    def __init__(self, model: PoseModel, classes: int) -> None:
        assert model.people and model.keypoints and model.strides
        super().__init__(model)
        self.people, width = model.people, self.widths[0]
        anchors = torch.tensor(model.strides)[:, None, None] * torch.tensor(ANCHOR)  # [levels, 1, 2]
        self.register_buffer("anchors", anchors, persistent=False)
        self.register_buffer("usual_pose", torch.zeros(model.keypoints, 2))
        self.level_norms = nn.ModuleList(nn.LayerNorm(width) for _ in self.strides)
        self.encoder = nn.ModuleList(
            EncoderLayer(width, model.attention_heads, self.strides) for _ in range(model.encoder_layers)
        )
        self.proposer = PoseHead(width, classes, model.keypoints, 1)
        self.kinds = nn.Parameter(torch.randn(model.keypoints + 1, width))
        self.decoder = nn.ModuleList(
            DecoderLayer(model, width, classes, self.strides) for _ in range(model.decoder_layers)
        )
        self.settle_norms(model)

    def stages(self, canvases: Tensor) -> tuple[list[Poses], Tensor]:
        """Every cell's proposal [B, cells], then each decoder layer's poses [B, people].

        Also which of those are real, [B, people]: a canvas with too few cells fills the rest with copies.
        """
        maps = self.levels(canvases)
        grid = Grid.over(maps, self.strides, list(self.anchors))
        levels = [norm(each.permute(0, 2, 3, 1)) for norm, each in zip(self.level_norms, maps, strict=True)]
        for layer in self.encoder:
            levels = layer(levels, grid)
        cells = torch.cat([level.flatten(1, 2) for level in levels], 1)
        proposals = self.proposer.propose(cells, grid.boxes, self.usual_pose)

        ranks = functional.pad(proposals.logits.amax(-1), (0, self.people), value=-1e4).topk(self.people).indices
        real = ranks < cells.shape[1]
        rows = torch.arange(cells.shape[0], device=cells.device)[:, None], ranks * real
        stages, poses, queries = [proposals], proposals.at(*rows), cells[rows][:, :, None] + self.kinds
        for layer in self.decoder:
            queries, poses = layer(queries, poses.detached(), levels)
            stages.append(poses)
        return stages, real

    def forward(self, canvases: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[B, H, W, 3] uint8 to boxes [B, people, 4], scores [B, people, classes] and keypoints [B, people, K, 3]."""
        (*_, poses), real = self.stages(canvases)
        keypoints = torch.cat([poses.points, poses.shown.sigmoid()[..., None]], -1)
        return poses.boxes, torch.where(real[..., None], poses.logits.sigmoid(), -1.0), keypoints

    def detect(self, canvases: Array, settings: Predict) -> Sequence[Detections]:
        """Runs in fp32, and leaves the network in eval mode."""
        device = self.kinds.device
        with torch.no_grad(), true_fp32(device):
            boxes, scores, keypoints = (each.cpu().numpy() for each in self.eval()(torch.tensor(canvases).to(device)))
        return top_candidates(boxes, scores, settings, keypoints)


def restored_network(model: PoseModel, classes: int, weights: Weights) -> Network:
    return restored(lambda: Network(model, classes), weights)
