"""The layers of the encoder and of the decoder. Each step adds to its input, and normalises only what it reads."""

import torch
from torch import Tensor, nn

from ..dense.box_math import MIN_SIDE, centres, sizes
from ..dense.grid import Grid
from .attention import DeformableAttention, Group, GroupAttention
from .poses import PoseHead, Poses
from .recipe import PoseModel

WAVELENGTHS = (16, 32, 64, 128, 256, 512, 1024, 4096)  # in pixels, so that they mean the same on any canvas


def _feed_forward(width: int) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width))


class EncoderLayer(nn.Module):
    def __init__(self, width: int, heads: int, strides: list[int]) -> None:
        super().__init__()
        self.attention, self.feed_forward = DeformableAttention(width, heads, strides), _feed_forward(width)

    def forward(self, levels: list[Tensor], grid: Grid) -> list[Tensor]:
        """Levels are [B, H, W, width]."""
        values, mixed = self.attention.read(levels), []
        for level, layout in zip(levels, grid.levels, strict=True):
            cells, anchors = level.flatten(1, 2), layout.anchors()[None]
            cells = cells + self.attention(cells, anchors[..., :2], anchors[..., 2:], values)
            mixed.append((cells + self.feed_forward(cells)).reshape_as(level))
        return mixed


class Places(nn.Module):
    """Encodes a point and its person's size, [..., 2] each, so that attention can tell near from far."""

    frequencies: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("frequencies", 2 * torch.pi / torch.tensor(WAVELENGTHS), persistent=False)
        self.mix = nn.Linear(4 * len(WAVELENGTHS) + 2, width)

    def forward(self, points: Tensor, sides: Tensor) -> Tensor:
        phases = (points[..., None] * self.frequencies).flatten(-2)
        return self.mix(torch.cat([phases.sin(), phases.cos(), (sides / WAVELENGTHS[2]).log()], -1))


class DecoderLayer(nn.Module):
    def __init__(self, model: PoseModel, width: int, classes: int, strides: list[int]) -> None:
        super().__init__()
        assert model.keypoints is not None
        steps: dict[Group, str] = {"person": model.within, "kind": model.across}
        self.among_queries = nn.ModuleList(
            GroupAttention(width, model.attention_heads, group if setting == "grouped" else "all")
            for group, setting in steps.items()
            if setting != "none"
        )
        self.places = Places(width)
        self.to_levels = DeformableAttention(width, model.attention_heads, strides)
        self.feed_forward = _feed_forward(width)
        self.head = PoseHead(width, classes, model.keypoints, model.keypoints)

    def forward(self, queries: Tensor, poses: Poses, levels: list[Tensor]) -> tuple[Tensor, Poses]:
        """`queries` [B, people, K + 1, width] holds each person's instance query, then one for each keypoint."""
        points = torch.cat([centres(poses.boxes)[:, :, None], poses.points], 2)
        sides = sizes(poses.boxes).clamp(min=MIN_SIDE)[:, :, None].expand_as(points)
        places = self.places(points, sides)
        for attention in self.among_queries:
            queries = queries + attention(queries, places)
        flat = (each.flatten(1, 2) for each in (queries + places, points, sides))
        queries = queries + self.to_levels(*flat, self.to_levels.read(levels)).reshape_as(queries)
        queries = queries + self.feed_forward(queries)
        return queries, self.head(poses, queries[:, :, 0], queries[:, :, 1:])
