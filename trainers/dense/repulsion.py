"""Repulsion Loss (Wang et al., 2018). Its attraction term is the box loss; the two that repel are here."""

import torch
from torch import Tensor

from ..pipeline.batch import Truth
from .box_math import EPS, area, intersection, iou

WEIGHT = 0.5  # of each term
TRUTH_SIGMA, BOX_SIGMA = 0.9, 0.1
MAX_BOXES = 512  # per image, drawn at random, since the term between boxes is quadratic


def smooth_ln(overlap: Tensor, sigma: float) -> Tensor:
    """-ln(1 - overlap) up to `sigma`, and its tangent from there on."""
    return -torch.log1p(-overlap.clamp(max=sigma)) + (overlap - sigma).clamp(min=0) / (1 - sigma)


def repulsion_losses(boxes: Tensor, image: Tensor, owner: Tensor, truth: Truth) -> dict[str, Tensor]:
    """`boxes` [P, 4] are predicted for the object `owner` [P] of `image` [P]."""
    from_truth, between = [], []
    for index, (objects, valid) in enumerate(zip(truth.boxes, truth.valid, strict=True)):
        rows = (image == index).nonzero()[:, 0]
        if len(rows) > MAX_BOXES:
            rows = rows[torch.randperm(len(rows), device=rows.device)[:MAX_BOXES]]
        predicted, owners = boxes[rows], owner[rows]

        others = valid & (owners[:, None] != torch.arange(len(objects), device=owners.device))  # [P, G]
        overlap, neighbour = (iou(predicted.detach()[:, None], objects) * others).max(1)
        covered = intersection(predicted, objects[neighbour]) / (area(objects[neighbour]) + EPS)
        from_truth.append(smooth_ln(covered, TRUTH_SIGMA) * (overlap > 0))

        touching = (iou(predicted.detach()[:, None], predicted.detach()) > 0) & (owners[:, None] < owners)
        first, second = touching.nonzero(as_tuple=True)
        between.append(smooth_ln(iou(predicted[first], predicted[second]), BOX_SIGMA))
    terms = {"repulsion_truth": torch.cat(from_truth), "repulsion_boxes": torch.cat(between)}
    return {name: WEIGHT * values.sum() / max(len(values), 1) for name, values in terms.items()}
