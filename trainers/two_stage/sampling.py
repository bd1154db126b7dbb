"""Which anchors and RoIs an image trains, and what each should learn."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..dense.assigners import CHUNK, best_objects
from ..dense.box_math import area, intersection
from ..pipeline.batch import Truth
from .proposals import take

FOREGROUND_SHARE = 0.25


def draw(positive: Tensor, negative: Tensor, count: int, share: float) -> tuple[Tensor, Tensor]:
    """Up to `count` of N candidates, at random. At most `share` of `count` are positive.

    `positive` is [B, N] bool. `negative` [B, N] is 0 for those that are not, and a higher number goes first. Returns
    indices [B, S], and [B, S] bool, which is False for padding.
    """
    luck = 1 - torch.rand(positive.shape, device=positive.device)
    best, which = (luck * positive).topk(min(int(count * share), luck.shape[1]), sorted=False)
    chosen = torch.zeros_like(positive).scatter(1, which, best > 0)
    priority = torch.where(chosen, torch.inf, (negative + luck) * (negative > 0))
    priority, indices = priority.topk(min(count, luck.shape[1]), sorted=False)
    return indices, priority > 0


def counted_classes(boxes: Tensor, truth: Truth) -> Tensor:
    """[B, N, classes] bool: the class is labelled, and none of its ignore regions holds half of the box [B, N, 4]."""
    hidden = []
    for part in boxes.split(max(1, CHUNK[boxes.device.type] // truth.regions.numel()), 1):
        inside = 2 * intersection(part[:, :, None], truth.regions[:, None]) > area(part)[..., None]
        hidden.append(inside.float() @ truth.region_classes.float() > 0)
    return ~torch.cat(hidden, 1) & truth.labelled[:, None]


@dataclass(frozen=True)
class Rois:
    """A sample of S RoIs per image. Padding is neither foreground nor counts any class."""

    boxes: Tensor  # [B, S, 4]
    owner: Tensor  # [B, S] the object that each overlaps most
    foreground: Tensor  # [B, S] bool
    counted: Tensor  # [B, S, classes] bool: the classes that it teaches
    proposed: Tensor  # [B, S] bool: it came from the stage before, and not from the labels


def sample_rois(proposals: Tensor, real: Tensor, truth: Truth, count: int, positive_iou: float) -> Rois:
    """Drawn from the `proposals` [B, P, 4] that are `real`, the objects themselves, and any hard negatives.

    Hard negatives are the regions that hide no class. They fill the background's places first.
    """
    hard = (area(truth.regions) > 0) & ~truth.region_classes.any(-1)
    boxes = torch.cat([proposals, truth.boxes, truth.regions], 1)
    weight = torch.cat([real, truth.valid, 2 * hard], 1)
    overlap, owner = best_objects(boxes, truth.boxes, truth.valid)
    foreground = (overlap >= positive_iou) & (weight > 0)
    counted = torch.where(foreground[..., None], truth.labelled[:, None], counted_classes(boxes, truth))
    rows, drawn = draw(foreground, weight * (~foreground & counted.any(-1)), count, FOREGROUND_SHARE)
    return Rois(
        take(boxes, rows),
        owner.gather(1, rows),
        foreground.gather(1, rows) & drawn,
        take(counted, rows) & drawn[..., None],
        (rows < proposals.shape[1]) & drawn,
    )
