"""Which anchor learns which object.

An assigner takes the `Grid`, padded `boxes` [B, G, 4] and `valid` [B, G]. It gives [B, A] int64: the index of each
anchor's object, BACKGROUND or IGNORED. Memory grows with objects plus anchors, never with their product.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from .box_math import EPS, area, centerness, centres, corners, iou, sizes
from .grid import Grid, Level

BACKGROUND, IGNORED = -1, -2
ATSS_CELLS = 9
MAX_RATIO = 4
CHUNK = {"cpu": 1 << 20, "cuda": 1 << 26}  # overlaps held at once


def assign_center(grid: Grid, boxes: Tensor, valid: Tensor) -> Tensor:
    """An object takes the anchor shape most like it, in the 3 x 3 cells at its centre that lie inside it.

    It always asks for the nearest cell, so that objects smaller than a cell are learnt too.
    """
    centre = centres(boxes)
    shapes = torch.cat([level.shapes for level in grid.levels])
    likeness = iou(corners(0 * centre, sizes(boxes))[:, :, None], corners(0 * shapes, shapes))
    best_shape = likeness.argmax(-1, keepdim=True)  # [B, G, 1]
    candidates, of_best_shape, first = [], [], 0
    for level in grid.levels:
        near = level.around(centre, 3)  # [B, G, cells, K]
        shape = (best_shape - first).clamp(0, len(level.shapes) - 1)
        candidates.append(near.gather(3, shape[..., None].expand(*near.shape[:3], 1))[..., 0])
        of_best_shape.append((shape == best_shape - first).expand(near.shape[:3]))
        first += len(level.shapes)
    near, eligible = torch.cat(candidates, 2), torch.cat(of_best_shape, 2)
    offsets = (grid.anchors[near, :2] - centre[:, :, None]) / sizes(boxes)[:, :, None].clamp(min=1e-3)
    distance = offsets.norm(dim=-1).masked_fill(~eligible, torch.inf)
    nearest = distance == distance.amin(-1, keepdim=True)
    wanted = eligible & (nearest | (offsets.abs().amax(-1) < 0.5)) & valid[..., None]
    return settle(grid, near, wanted, nearest + 1 / (1 + distance))


def assign_atss(grid: Grid, boxes: Tensor, valid: Tensor) -> Tensor:
    """Of the 9 nearest cells on each level, the anchors inside the box whose IoU is a deviation above their mean."""
    centre = centres(boxes)
    candidates = []
    for level in grid.levels:
        near = level.around(centre, ATSS_CELLS)
        distance = (grid.anchors[near[..., 0], :2] - centre[:, :, None]).square().sum(-1)
        cells = distance.topk(min(ATSS_CELLS, distance.shape[2]), largest=False).indices
        candidates.append(near.gather(2, cells[..., None].expand(*cells.shape, near.shape[3])).flatten(2))
    near = torch.cat(candidates, 2)
    overlaps = iou(grid.boxes[near], boxes[:, :, None])
    threshold = overlaps.mean(-1, keepdim=True) + overlaps.std(-1, keepdim=True).nan_to_num()
    # A small box lies wholly inside many anchors. Their IoUs tie, and the threshold must not pass them all by.
    threshold = torch.minimum(threshold, overlaps.amax(-1, keepdim=True)) - 1e-6
    inside = centerness(grid.anchors[near, :2], boxes[:, :, None]) > 0
    return settle(grid, near, (overlaps >= threshold) & inside & valid[..., None], overlaps)


def assign_iou(grid: Grid, boxes: Tensor, valid: Tensor, positive: float, negative: float) -> Tensor:
    """Anchors match by their best IoU; then each object claims its own best anchor, if it overlaps any."""
    levels = [_best_overlaps(level, boxes * valid[..., None]) for level in grid.levels]
    overlap, matches = (torch.cat(parts, 1) for parts in zip(*levels, strict=True))
    matches = torch.where(overlap >= positive, matches, torch.where(overlap >= negative, IGNORED, BACKGROUND))

    # For each shape the nearest cell is the best, and among ties the one that sees the object best.
    near = torch.cat([level.around(centres(boxes), 1).flatten(2) for level in grid.levels], 2)
    best, which = iou(grid.boxes[near], boxes[:, :, None]).max(-1, keepdim=True)
    claims = settle(grid, near.gather(2, which), (best > 0) & valid[..., None], best)
    return torch.where(claims >= 0, claims, matches)


def assign_ratio(grid: Grid, boxes: Tensor, valid: Tensor) -> Tensor:
    """YOLO's rule: each shape within a factor of 4 of the object, in its own cell and the two nearest neighbours.

    An object that no shape suits takes the one most like it.
    """
    centre, candidates = centres(boxes), []
    for level in grid.levels:
        side = torch.where(centre / level.stride % 1 < 0.5, -1, 1) * level.stride
        steps = torch.stack([0 * side, side * side.new_tensor([1, 0]), side * side.new_tensor([0, 1])], 2)
        candidates.append(level.around(centre[:, :, None] + steps, 1).flatten(2))
    near = torch.cat(candidates, 2)
    misfit = (sizes(boxes)[:, :, None].clamp(min=EPS) / grid.anchors[near, 2:]).log().abs().amax(-1)
    wanted = ((misfit < math.log(MAX_RATIO)) | (misfit == misfit.amin(-1, keepdim=True))) & valid[..., None]
    return settle(grid, near, wanted, iou(grid.boxes[near], boxes[:, :, None]) + EPS)


def assign_predicted(priors: Tensor, boxes: Tensor, valid: Tensor, positive: float, negative: float) -> Tensor:
    """The rule of `assign_iou`, for the anchors `priors` [B, A, 4] xyxy that a head has predicted."""
    overlap, matches = best_objects(priors, boxes, valid)
    matches = torch.where(overlap >= positive, matches, torch.where(overlap >= negative, IGNORED, BACKGROUND))
    best, anchor = best_objects(boxes, priors, torch.ones_like(matches, dtype=torch.bool))
    claims = _auction(priors.shape[1], anchor[..., None], ((best > 0) & valid)[..., None], best[..., None])
    return torch.where(claims >= 0, claims, matches)


def best_objects(priors: Tensor, boxes: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
    """[B, P] the highest IoU of each of the boxes `priors` [B, P, 4], which lie on no grid, and its object."""
    found = [overlaps.max(-1) for overlaps in _overlaps_in_chunks(priors, boxes * valid[..., None])]
    return torch.cat([each.values for each in found], 1), torch.cat([each.indices for each in found], 1)


def hidden_by_regions(grid: Grid, regions: Tensor, region_classes: Tensor) -> Tensor:
    """[B, A, classes] bool: the anchor's centre lies in an ignore region of that class."""
    reach = sizes(regions).clamp(min=grid.levels[0].stride) / 2  # even the smallest region hides a cell
    hidden = (cells_within(level, centres(regions), reach, region_classes) for level in grid.levels)
    return torch.cat(
        [cells.repeat_interleave(len(level.shapes), dim=1) for cells, level in zip(hidden, grid.levels, strict=True)], 1
    )


def cells_within(level: Level, centre: Tensor, reach: Tensor, kinds: Tensor) -> Tensor:
    """[B, cells, K] bool: a cell lies within `reach` of some `centre`, both [B, R, 2], of each of `kinds` [B, R, K]."""
    in_x, in_y = ((level.axis(axis) - centre[..., axis, None]).abs() <= reach[..., axis, None] for axis in (0, 1))
    columns = (in_x[..., None] & kinds[:, :, None]).flatten(2)  # [B, R, columns x K]
    return (in_y.transpose(1, 2).float() @ columns.float() > 0).view(len(centre), -1, kinds.shape[2])


def _best_overlaps(level: Level, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """[B, the level's anchors] each one's highest IoU, and its object. On a grid, overlaps factor into x and y."""
    count = level.rows * level.columns * len(level.shapes)
    best = boxes.new_zeros(len(boxes), count)
    owner = torch.zeros_like(best, dtype=torch.long)
    step = max(1, CHUNK[boxes.device.type] // best.numel())
    for start in range(0, boxes.shape[1], step):
        part = boxes[:, None, None, start : start + step]  # [B, 1, 1, g, 4]
        spans = []
        for axis in (0, 1):
            middle, half = level.axis(axis)[:, None, None], level.shapes[:, axis, None] / 2
            span = torch.minimum(middle + half, part[..., axis + 2]) - torch.maximum(middle - half, part[..., axis])
            spans.append(span.clamp(min=0))  # [B, cells, K, g]
        # Intersection over summed areas ranks as IoU does, and takes a single pass over the pairs.
        summed = level.shapes.prod(1)[:, None] + area(part)
        share, index = (spans[1][:, :, None] * (spans[0] / summed)[:, None]).flatten(1, 3).max(-1)
        owner = torch.where(share > best, index + start, owner)
        best = torch.maximum(best, share)
    return best / (1 - best), owner


def _overlaps_in_chunks(rows: Tensor, columns: Tensor) -> Iterator[Tensor]:
    """IoUs [B, some rows, columns] of two sets of boxes [B, N, 4]."""
    left, top, right, bottom = columns.transpose(1, 2).contiguous()[:, None].unbind(2)
    for part in rows.split(max(1, CHUNK[rows.device.type] // left.numel()), 1):
        x1, y1, x2, y2 = part[..., None].unbind(2)
        shared = (torch.minimum(x2, right) - torch.maximum(x1, left)).clamp_(min=0)
        shared *= (torch.minimum(y2, bottom) - torch.maximum(y1, top)).clamp_(min=0)
        yield shared / (area(part)[..., None] + EPS + area(columns)[:, None] - shared)


def settle(grid: Grid, candidates: Tensor, wanted: Tensor, strength: Tensor) -> Tensor:
    """Gives each anchor to the object that wants it most strongly. The arguments are [B, G, candidates]."""
    return _auction(len(grid.anchors), candidates, wanted, strength)


def _auction(count: int, candidates: Tensor, wanted: Tensor, strength: Tensor) -> Tensor:
    objects = torch.arange(candidates.shape[1], device=candidates.device)[:, None].expand_as(candidates).flatten(1)
    anchors, bids = candidates.flatten(1), strength.masked_fill(~wanted, -1).flatten(1)
    highest = bids.new_zeros(len(bids), count).scatter_reduce(1, anchors, bids, "amax")
    winners = torch.where(bids == highest.gather(1, anchors), objects, BACKGROUND)
    return torch.full_like(highest, BACKGROUND, dtype=torch.long).scatter_reduce(1, anchors, winners, "amax")
