"""Differentiable box arithmetic. Boxes are [..., 4] xyxy and broadcast; anchors are [..., 4] centre and size."""

import math

import torch
from torch import Tensor

EPS = 1e-7
MIN_SIDE = 0.01  # pixels
MAX_LOG_RATIO = math.log(1000 / 16)


def sizes(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def area(boxes: Tensor) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def corners(centre: Tensor, size: Tensor) -> Tensor:
    return torch.cat([centre - size / 2, centre + size / 2], -1)


def as_anchors(boxes: Tensor) -> Tensor:
    """Boxes as centre and size, so that others can be coded against them."""
    return torch.cat([centres(boxes), sizes(boxes).clamp(min=MIN_SIDE)], -1)


def intersection(first: Tensor, second: Tensor) -> Tensor:
    sides = torch.minimum(first[..., 2:], second[..., 2:]) - torch.maximum(first[..., :2], second[..., :2])
    width, height = sides.clamp(min=0).unbind(-1)
    return width * height


def iou(first: Tensor, second: Tensor) -> Tensor:
    shared = intersection(first, second)
    return shared / (area(first) + area(second) - shared + EPS)


def enclosing(first: Tensor, second: Tensor) -> Tensor:
    return torch.cat([torch.minimum(first, second)[..., :2], torch.maximum(first, second)[..., 2:]], -1)


def encode(boxes: Tensor, anchors: Tensor, weights: tuple[float, float]) -> Tensor:
    offsets = (centres(boxes) - anchors[..., :2]) / anchors[..., 2:]
    return torch.cat([weights[0] * offsets, weights[1] * torch.log(sizes(boxes) / anchors[..., 2:])], -1)


def decode(deltas: Tensor, anchors: Tensor, weights: tuple[float, float]) -> Tensor:
    centre = anchors[..., :2] + deltas[..., :2] / weights[0] * anchors[..., 2:]
    return corners(centre, anchors[..., 2:] * torch.exp((deltas[..., 2:] / weights[1]).clamp(max=MAX_LOG_RATIO)))


def centerness(points: Tensor, boxes: Tensor) -> Tensor:
    """1 for a point [..., 2] at its box's centre, falling to 0 at the sides and outside."""
    before, after = points - boxes[..., :2], boxes[..., 2:] - points
    return (torch.minimum(before, after).clamp(min=0) / torch.maximum(before, after)).prod(-1).sqrt()
