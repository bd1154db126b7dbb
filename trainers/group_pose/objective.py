"""Hungarian matching, and the loss on the proposals and on each decoder layer."""

from collections import defaultdict

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn
from torch.nn import functional

from ablate.boxes.skeletons import SKELETONS

from ..dense.box_math import EPS, area, intersection
from ..dense.losses import focal, giou
from ..devices import mean_over_ranks
from ..pipeline.batch import Batch, Truth
from .network import Network
from .poses import Poses
from .recipe import PoseLoss, PoseRecipe

ALPHA, GAMMA = 0.25, 2.0
MIN_AREA = 16.0**2  # pixels. Errors are relative to a person's size, so a speck's would drown the rest
HIDDEN = 0.5  # a candidate with more of its box in an ignore region is not background
UNMATCHABLE = 1e6
PAIRS_AT_ONCE = 1 << 18  # of a candidate and a person; bounds the memory that matching takes


def pose_errors(found: Poses, boxes: Tensor, keypoints: Tensor, weights: PoseLoss) -> dict[str, Tensor]:
    """Weighted, against true `boxes` [..., 4] and `keypoints` [..., K, 3]. The leading axes broadcast.

    A person without labelled keypoints has only the box's error.
    """
    labelled = keypoints[..., 2] > 0
    shares = labelled / labelled.sum(-1, keepdim=True).clamp(min=1)
    side = area(boxes).clamp(min=MIN_AREA).sqrt()[..., None]
    x, y = ((found.points[..., axis] - keypoints[..., axis]) / side for axis in (0, 1))
    sigmas = keypoints.new_tensor(SKELETONS[keypoints.shape[-2]].sigmas)
    similarity = torch.exp(((x * x + y * y) / (-8 * sigmas**2)).clamp(min=-30))  # denormal numbers are slow
    return {
        "l1": weights.l1_weight * ((x.abs() + y.abs()) * shares).sum(-1),
        "oks": weights.oks_weight * ((1 - similarity) * shares).sum(-1),
        "box": weights.box_weight * giou(found.boxes, boxes),
    }


@torch.no_grad()
def matched(found: Poses, truth: Truth, weights: PoseLoss) -> tuple[Tensor, Tensor, Tensor]:
    """The image, candidate and person of each pair, in the matching that leaves the least loss."""
    assert truth.keypoints is not None
    positive, negative = (focal(found.logits, torch.full_like(found.logits, goal), ALPHA, GAMMA) for goal in (1, 0))
    labels = truth.labels[:, None].expand(-1, found.logits.shape[1], -1)
    costs = weights.class_weight * (positive - negative).gather(2, labels)  # [B, N, G]
    step = max(PAIRS_AT_ONCE // costs[..., 0].numel(), 1)
    columns = Poses(*(part[:, :, None] for part in found))
    for start in range(0, costs.shape[2], step):
        boxes, keypoints = (part[:, None, start : start + step] for part in (truth.boxes, truth.keypoints))
        costs[..., start : start + step] += sum(pose_errors(columns, boxes, keypoints, weights).values())
    tables = costs.nan_to_num(UNMATCHABLE, UNMATCHABLE, UNMATCHABLE).cpu().numpy()  # the loop reports a divergence
    pairs = []
    for image, count in enumerate(truth.valid.sum(1).tolist()):
        rows, owners = linear_sum_assignment(tables[image, :, :count])
        pairs.append(np.stack([np.full_like(rows, image), rows, owners]))
    images, candidates, people = torch.from_numpy(np.hstack(pairs)).to(found.boxes.device)
    return images, candidates, people


def set_losses(found: Poses, truth: Truth, weights: PoseLoss) -> dict[str, Tensor]:
    """Summed over the batch."""
    assert truth.keypoints is not None
    image, candidate, person = matched(found, truth, weights)
    chosen, keypoints = found.at(image, candidate), truth.keypoints[image, person]
    losses = pose_errors(chosen, truth.boxes[image, person], keypoints, weights)

    labelled = keypoints[..., 2] > 0
    shown = functional.binary_cross_entropy_with_logits(chosen.shown, labelled.float(), reduction="none")
    losses["shown"] = shown.mean(-1) * labelled.any(-1)

    boxes = found.boxes.detach()[:, :, None]
    inside = intersection(boxes, truth.regions[:, None]) / (area(boxes) + EPS) > HIDDEN  # [B, N, regions]
    hidden = (inside[..., None] & truth.region_classes[:, None]).any(2)
    targets = torch.zeros_like(found.logits)
    targets[image, candidate, truth.labels[image, person]] = 1
    counted = ((targets > 0) | ~hidden) & truth.labelled[:, None]
    losses["classes"] = weights.class_weight * focal(found.logits, targets, ALPHA, GAMMA) * counted
    return {name: each.sum() for name, each in losses.items()}


class Objective(nn.Module):
    def __init__(self, recipe: PoseRecipe, classes: int) -> None:
        super().__init__()
        self.network, self.weights = Network(recipe.model, classes), recipe.loss

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Per person, and the mean over the stages."""
        stages, _ = self.network.stages(batch.images)
        people = mean_over_ranks(batch.objects.valid.sum().float()).clamp(min=1)
        parts = defaultdict(list)
        with torch.autocast(batch.images.device.type, enabled=False):
            for poses in stages:
                for name, loss in set_losses(poses, batch.objects, self.weights).items():
                    parts[name].append(loss)
        return {name: torch.stack(losses).mean() / people for name, losses in parts.items()}
