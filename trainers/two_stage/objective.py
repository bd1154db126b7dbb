"""The two-stage detector's training loss."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..dense.assigners import BACKGROUND, assign_iou, hidden_by_regions
from ..dense.box_math import as_anchors, encode
from ..dense.grid import Grid
from ..dense.head import with_background
from ..devices import mean_over_ranks
from ..pipeline.batch import Batch, Truth
from .network import Network
from .proposals import BOX_WEIGHTS, take
from .recipe import TwoStageRecipe
from .sampling import Rois, draw, sample_rois

RPN_POSITIVE, RPN_NEGATIVE = 0.7, 0.3  # IoU
STAGE_IOU_STEP = 0.1
BETA = 1 / 9  # where the box loss turns from square to linear


class Objective(nn.Module):
    """A batch in, named losses out. Their sum is minimised."""

    def __init__(self, recipe: TwoStageRecipe, classes: int) -> None:
        super().__init__()
        self.settings = recipe.loss
        self.network = Network(recipe.model, classes)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        network, settings, truth = self.network, self.settings, batch.objects
        assert settings.proposals and settings.roi_samples
        levels, pool = network.levels_and_pooler(batch.images)
        grid = network.rpn.grid(levels)
        losses = self._rpn_losses(levels, grid, truth)
        boxes, real = network.rpn.propose(levels, grid, settings.proposals)
        for stage, head in enumerate(network.stages):
            rois = sample_rois(boxes, real, truth, settings.roi_samples, settings.positive_iou + stage * STAGE_IOU_STEP)
            logits, offsets = head(pool(rois.boxes))
            for name, loss in roi_losses(logits, offsets, rois, truth, head.box_weights).items():
                losses[f"{name}_{stage + 1}" if stage else name] = loss / 2**stage
            boxes, real = head.refined(rois.boxes, offsets.detach()), rois.proposed
        return losses

    def _rpn_losses(self, levels: list[Tensor], grid: Grid, truth: Truth) -> dict[str, Tensor]:
        assert self.settings.rpn_samples
        rpn = self.network.rpn
        matches = assign_iou(grid, truth.boxes, truth.valid, RPN_POSITIVE, RPN_NEGATIVE)
        known = ~hidden_by_regions(grid, truth.regions, truth.region_classes) & truth.labelled[:, None]
        by_class = rpn.values > 5
        known = known if by_class else known.all(-1, keepdim=True)
        anchors, drawn = draw(matches >= 0, (matches == BACKGROUND) & known.any(-1), self.settings.rpn_samples, 0.5)
        owner = matches.gather(1, anchors)
        positive, owner = (owner >= 0) & drawn, owner.clamp(min=0)

        outputs = rpn.at(levels, grid, anchors)
        labels = truth.labels.gather(1, owner) * by_class
        targets = functional.one_hot(labels, known.shape[2]).bool() & positive[..., None]
        errors = functional.binary_cross_entropy_with_logits(outputs[..., 4:], targets.float(), reduction="none")
        counted = targets | (take(known, anchors) & drawn[..., None])
        wanted = encode(take(truth.boxes, owner), grid.anchors[anchors], BOX_WEIGHTS)
        count = _count(drawn)
        return {
            "rpn_objects": (errors * counted).sum() / count,
            "rpn_box": _box_loss(outputs[..., :4], wanted, positive) / count,
        }


def roi_losses(
    logits: Tensor, offsets: Tensor, rois: Rois, truth: Truth, box_weights: tuple[float, float]
) -> dict[str, Tensor]:
    """Sums over the sample, divided by its size. A class that does not count is left out of the softmax."""
    labels = (truth.labels.gather(1, rois.owner) + 1) * rois.foreground
    log_probabilities = with_background(logits.masked_fill(~rois.counted, -1e4)).log_softmax(-1)
    wanted = encode(take(truth.boxes, rois.owner), as_anchors(rois.boxes), box_weights)
    count = _count(rois.counted.any(-1))
    return {
        "classes": -log_probabilities.gather(2, labels[..., None]).sum() / count,
        "box": _box_loss(offsets, wanted, rois.foreground) / count,
    }


def _box_loss(offsets: Tensor, wanted: Tensor, positive: Tensor) -> Tensor:
    wanted = torch.where(positive[..., None], wanted, offsets.detach())
    return functional.smooth_l1_loss(offsets, wanted, reduction="sum", beta=BETA)


def _count(drawn: Tensor) -> Tensor:
    return mean_over_ranks(drawn.sum().float()).clamp(min=1)
