"""The dense detector's training loss."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from ablate.plugins import load_plugin

from ..devices import mean_over_ranks
from ..pipeline.batch import Batch, Truth
from .assigners import (
    BACKGROUND,
    assign_atss,
    assign_center,
    assign_iou,
    assign_predicted,
    assign_ratio,
    hidden_by_regions,
)
from .box_math import centerness, corners, decode, encode, iou
from .head import Predictions
from .losses import BOX_LOSSES, OFFSET_LOSSES, corner_loss, focal, mined_cross_entropy, quality_focal
from .mask_branch import MaskBranch
from .network import Network
from .recipe import LOSS_PRESETS, DenseLoss, DenseRecipe
from .repulsion import repulsion_losses
from .yolo import YoloHead, objectness_loss

HEAD_BRANCH_LOSS = DenseLoss(**LOSS_PRESETS["compact"], gamma=2.0, box_weight=2.0)
MIN_WEIGHT = 0.01  # a positive that lies outside its box, or misses it, must still learn it


@dataclass(frozen=True)
class Positives:
    """The P anchors that learn an object, image by image."""

    image: Tensor  # [P]
    anchor: Tensor  # [P]
    owner: Tensor  # [P] the object's index in its image
    boxes: Tensor  # [P, 4] predicted


class Objective(nn.Module):
    """A batch in, named losses out. Their sum is minimised."""

    def __init__(self, recipe: DenseRecipe, classes: int) -> None:
        super().__init__()
        model = recipe.model
        self.settings, self.quality = recipe.loss, model.quality or "none"
        self.network = Network(recipe, classes, heads=model.heads != "none")
        self.mask_branch = MaskBranch(self.network.widths, self.network.strides) if model.masks else None

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        network, truth = self.network, batch.objects
        levels = network.levels(batch.images)
        predicted = network.head(levels)
        branch = network.head_branch
        heads = None if branch is None else branch(levels[: len(branch.strides)])
        with torch.autocast(batch.images.device.type, enabled=False):
            if isinstance(network.head, YoloHead):
                losses, positives = yolo_losses(predicted, truth, self.settings)
            else:
                losses, positives = dense_losses(
                    predicted, truth, self.settings, network.head.box_weights, self.quality
                )
            losses |= network.head.own_losses(predicted, truth)
            if self.settings.repulsion:
                losses |= repulsion_losses(positives.boxes, positives.image, positives.owner, truth)
            if branch is not None and heads is not None and batch.heads is not None:
                parts, _ = dense_losses(heads, batch.heads, HEAD_BRANCH_LOSS, branch.box_weights, "none")
                losses["heads"] = (parts["classes"] + parts["box"]) * (self.settings.heads_weight or 0.0)
            if self.mask_branch is not None:
                losses["masks"] = self.mask_branch(levels, positives.boxes, positives.image, positives.owner, truth)
        return losses


def dense_losses(
    predicted: Predictions, truth: Truth, settings: DenseLoss, box_weights: tuple[float, float], quality: str
) -> tuple[dict[str, Tensor], Positives]:
    """Sums over anchors, divided by the mean number of positives per rank."""
    assert settings.box is not None and settings.box_weight is not None
    matches = _assign(predicted, truth, settings)
    positives = _positives(predicted, matches, box_weights)
    image, anchor, owner, boxes = positives.image, positives.anchor, positives.owner, positives.boxes
    wanted = truth.boxes[image, owner]
    overlap = iou(boxes.detach(), wanted)
    labels = truth.labels[image, owner]

    # What each positive's score should be, and how much its box counts.
    goals, weights = overlap, torch.ones_like(overlap)
    if settings.task_aligned:
        scores = predicted.logits.detach()[image, anchor, labels].sigmoid()
        goals = aligned_goals(scores, overlap, image * truth.valid.shape[1] + owner, truth.valid.numel())
        weights = goals.clamp(min=MIN_WEIGHT)
    if quality == "centerness":
        central = centerness(predicted.grid.anchors[anchor, :2], wanted)
        weights = weights * central.clamp(min=MIN_WEIGHT)
    totals = mean_over_ranks(torch.stack([torch.ones_like(weights).sum(), weights.sum()]))
    count, weight_sum = torch.where(totals > 0, totals, 1.0)
    soft = settings.classes == "quality_focal"

    targets = torch.zeros_like(predicted.logits)
    targets[image, anchor, labels] = goals if soft else 1.0
    counted = _counted(predicted, matches, truth)
    divisor = weight_sum.clamp(min=1) if soft and settings.task_aligned else count
    losses = {"classes": _class_loss(predicted.logits, targets, counted, settings) / divisor}

    errors = _box_errors(predicted, positives, wanted, settings.box, box_weights)
    losses["box"] = settings.box_weight * (errors * weights).sum() / weight_sum

    if predicted.quality is not None:
        goal = central if quality == "centerness" else overlap
        logits = predicted.quality[image, anchor]
        losses["quality"] = functional.binary_cross_entropy_with_logits(logits, goal, reduction="sum") / count
    return losses, positives


def yolo_losses(predicted: Predictions, truth: Truth, settings: DenseLoss) -> tuple[dict[str, Tensor], Positives]:
    """Objectness learns each box's IoU, and only positives learn a class. The weights are YOLO's, times 20."""
    assert settings.box is not None and settings.box_weight is not None and predicted.quality is not None
    matches = _assign(predicted, truth, settings)
    positives = _positives(predicted, matches, (1.0, 1.0))
    image, anchor, wanted = positives.image, positives.anchor, truth.boxes[positives.image, positives.owner]
    count = mean_over_ranks((matches >= 0).sum().float()).clamp(min=1)
    goals = torch.zeros_like(predicted.quality).index_put_((image, anchor), iou(positives.boxes.detach(), wanted))
    logits = predicted.logits[image, anchor]
    targets = functional.one_hot(truth.labels[image, positives.owner], logits.shape[1]).float()
    classes = functional.binary_cross_entropy_with_logits(logits, targets, reduction="none") * truth.labelled[image]
    errors = _box_errors(predicted, positives, wanted, settings.box, (1.0, 1.0))
    return {
        "objectness": 20 * objectness_loss(predicted, goals, matches >= 0, _counted(predicted, matches, truth)),
        "classes": 10 * classes.mean(-1).sum() / count,
        "box": settings.box_weight * errors.sum() / count,
    }, positives


def _positives(predicted: Predictions, matches: Tensor, box_weights: tuple[float, float]) -> Positives:
    image, anchor = (matches >= 0).nonzero(as_tuple=True)
    boxes = decode(predicted.deltas[image, anchor], predicted.anchors[image, anchor], box_weights)
    return Positives(image, anchor, matches[image, anchor], boxes)


def _counted(predicted: Predictions, matches: Tensor, truth: Truth) -> Tensor:
    """[B, A, classes] bool: what gives a loss."""
    hidden = hidden_by_regions(predicted.grid, truth.regions, truth.region_classes)
    return (((matches == BACKGROUND)[..., None] & ~hidden) | (matches >= 0)[..., None]) & truth.labelled[:, None]


def _box_errors(
    predicted: Predictions, positives: Positives, wanted: Tensor, name: str, box_weights: tuple[float, float]
) -> Tensor:
    rows = positives.image, positives.anchor
    if name in OFFSET_LOSSES:
        offsets = encode(wanted, predicted.anchors[rows], box_weights)
        return OFFSET_LOSSES[name](predicted.deltas[rows], offsets, reduction="none").sum(-1)
    if name == "corners":
        return corner_loss(positives.boxes, wanted, predicted.grid.anchors[positives.anchor])
    return (BOX_LOSSES.get(name) or load_plugin(name))(positives.boxes, wanted)


def aligned_goals(scores: Tensor, overlaps: Tensor, owners: Tensor, objects: int) -> Tensor:
    """[P] task alignment (Feng et al., 2021): the anchor that both scores and fits best aims at its object's best IoU.

    The others aim lower, so they need not learn a box that they cannot see well.
    """

    def best_of_object(values: Tensor) -> Tensor:
        return values.new_zeros(objects).scatter_reduce(0, owners, values, "amax")[owners]

    alignment = scores.sqrt() * overlaps**6 + 1e-9
    return alignment / best_of_object(alignment) * best_of_object(overlaps)


@torch.no_grad()
def _assign(predicted: Predictions, truth: Truth, settings: DenseLoss) -> Tensor:
    assert settings.assigner is not None
    arguments = predicted.grid, truth.boxes, truth.valid
    if settings.assigner == "iou":
        assert settings.positive_iou is not None and settings.negative_iou is not None
        limits = settings.positive_iou, settings.negative_iou
        if predicted.priors is None:
            return assign_iou(*arguments, *limits)
        return assign_predicted(corners(*predicted.priors.split(2, -1)), truth.boxes, truth.valid, *limits)
    built_in = {"center": assign_center, "atss": assign_atss, "ratio": assign_ratio}
    return (built_in.get(settings.assigner) or load_plugin(settings.assigner))(*arguments)


def _class_loss(logits: Tensor, targets: Tensor, counted: Tensor, settings: DenseLoss) -> Tensor:
    assert settings.classes is not None
    match settings.classes, settings.alpha, settings.gamma, settings.negatives:
        case "cross_entropy", _, _, int(negatives):
            return mined_cross_entropy(logits, targets, counted, negatives).sum()
        case "focal", float(alpha), float(gamma), _:
            losses = focal(logits, targets, alpha, gamma)
        case "quality_focal", _, float(gamma), _:
            losses = quality_focal(logits, targets, gamma)
        case _:
            losses = load_plugin(settings.classes)(logits, targets)
    return (losses * counted).sum()
