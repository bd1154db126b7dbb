"""The region proposal network."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ablate.boxes.detections import Detections, DetectionSet
from ablate.boxes.nms import Decay, nms

from ..dense.box_math import decode
from ..dense.grid import Grid
from ..dense.head import per_anchor
from ..dense.layers import conv
from ..state import mark_class_rows
from .geometry import anchors_of
from .recipe import TwoStageModel

BOX_WEIGHTS = (1.0, 1.0)
CANDIDATES = 5  # anchors that enter the NMS, for each proposal that is to leave it


class ProposalNetwork(nn.Module):
    """For each anchor, four box offsets and then its logits: one, or one per class."""

    shapes: Tensor

    def __init__(self, model: TwoStageModel, channels: int, strides: list[int], classes: int) -> None:
        super().__init__()
        self.strides, self.iou = strides, model.proposal_iou
        self.values = 4 + (classes if model.proposals_by_class else 1)
        self.register_buffer("shapes", torch.tensor(anchors_of(model)), False)  # [levels, K, 2]
        self.hidden, self.output = conv(channels, channels), conv(channels, self.shapes.shape[1] * self.values, 1)
        nn.init.normal_(self.output.weight, std=0.01)
        mark_class_rows(self.output, self.shapes.shape[1])

    def grid(self, levels: list[Tensor]) -> Grid:
        return Grid.over(levels, self.strides, list(self.shapes))

    @torch.no_grad()
    def propose(self, levels: list[Tensor], grid: Grid, count: int) -> tuple[Tensor, Tensor]:
        """Boxes [B, count, 4], best first, and [B, count] bool, which is False for padding."""
        outputs = torch.cat([per_anchor(self.output(self.hidden(each).relu()), self.values) for each in levels], 1)
        scores = functional.pad(outputs[..., 4:].amax(-1).sigmoid(), (0, CANDIDATES * count), value=-1.0)
        scores, anchors = scores.topk(CANDIDATES * count)
        anchors = anchors * (scores >= 0)
        boxes = decode(take(outputs[..., :4], anchors), grid.anchors[anchors], BOX_WEIGHTS)
        # The rank stands in for the score, so that every NMS breaks ties alike.
        ranks = torch.arange(scores.shape[1], 0, -1, device=scores.device).float() * (scores >= 0)
        ranks, kept = (ranks * _survivors(boxes, ranks, self.iou, count)).topk(count)
        return take(boxes, kept), ranks > 0

    def at(self, levels: list[Tensor], grid: Grid, anchors: Tensor) -> Tensor:
        """[B, S, values] the outputs of `anchors` [B, S] alone.

        The loss reads only a sample of the anchors, so a backward pass over whole maps would mostly carry zeros.
        """
        shapes, device = self.shapes.shape[1], anchors.device
        starts, rows, columns = torch.tensor(
            [(level.start // shapes, level.rows, level.columns) for level in grid.levels], device=device
        ).T.contiguous()
        level = torch.bucketize(anchors // shapes, starts, right=True)[..., None] - 1
        cell, window = anchors[..., None] // shapes - starts[level], torch.arange(9, device=device)
        y, x = cell // columns[level] + window // 3 - 1, cell % columns[level] + window % 3 - 1  # [B, S, 9]
        on_map = (y >= 0) & (y < rows[level]) & (x >= 0) & (x < columns[level])
        table = torch.cat([each.permute(0, 2, 3, 1).flatten(1, 2) for each in levels], 1)
        windows = take(table, ((starts[level] + y * columns[level] + x) * on_map).flatten(1))
        windows = (windows * on_map.flatten(1)[..., None]).view(*anchors.shape, -1)
        hidden = functional.linear(windows, self.hidden.weight.permute(0, 2, 3, 1).flatten(1), self.hidden.bias)
        outputs = functional.linear(hidden.relu(), self.output.weight.flatten(1), self.output.bias).float()
        return outputs.gather(2, anchors[..., None] % shapes * self.values + torch.arange(self.values, device=device))


def take(rows: Tensor, indices: Tensor) -> Tensor:
    """[B, S, D] from `rows` [B, N, D] and `indices` [B, S]."""
    return rows.gather(1, indices[..., None].expand(-1, -1, rows.shape[2]))


def _survivors(boxes: Tensor, ranks: Tensor, iou: float, count: int) -> Tensor:
    """[B, N] 1 for the best `count` boxes that NMS keeps in each image, else 0."""
    kept = _Nms.apply(boxes, ranks[:, None], iou, count)
    flat = kept[:, 0] * ranks.shape[1] + kept[:, 2]
    return torch.zeros_like(ranks).flatten().scatter(0, flat, torch.ones_like(flat).float()).view_as(ranks)


class _Nms(torch.autograd.Function):
    """ONNX's NonMaxSuppression: boxes [B, N, 4] and scores [B, 1, N] to rows of (image, 0, box)."""

    @staticmethod
    def forward(ctx: Any, boxes: Tensor, scores: Tensor, iou: float, count: int) -> Tensor:
        if boxes.is_cpu:
            rows = {"row": np.arange(scores.numel())}
            candidates = Detections(boxes.flatten(0, 1).numpy(), scores.flatten().numpy(), extras=rows)
            images = DetectionSet.from_counts(candidates, [boxes.shape[1]] * len(boxes))
            kept = torch.from_numpy(nms(images, Decay.GREEDY, iou, 0.5, count).flat.extras["row"])
        else:
            from torchvision import ops  # takes seconds to import, which a CPU is spared

            found = [ops.nms(each, ranks[0], iou)[:count] for each, ranks in zip(boxes, scores, strict=True)]
            kept = torch.cat([rows + image * boxes.shape[1] for image, rows in enumerate(found)])
        return torch.stack([kept // boxes.shape[1], 0 * kept, kept % boxes.shape[1]], 1)

    @staticmethod
    def symbolic(graph: Any, boxes: Any, scores: Any, iou: float, count: int) -> Any:
        limits = (graph.op("Constant", value_t=torch.tensor([value])) for value in (count, iou, 0.5))
        return graph.op("NonMaxSuppression", boxes, scores, *limits)
