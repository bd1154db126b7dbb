"""Group Pose's attentions: among queries, by group; and from queries to the levels, at a few points."""

import math
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

Group = Literal["person", "kind", "all"]

POINTS = 4  # that each head reads on each level


class GroupAttention(nn.Module):
    """Self-attention among the queries of one person, among those of one kind, or among all.

    Each group is a row of the batch, so no mask is needed, and no product is spent on a pair that a mask would hide.
    """

    def __init__(self, width: int, heads: int, group: Group) -> None:
        super().__init__()
        self.heads, self.group = heads, group
        self.norm = nn.LayerNorm(width)
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))

    def forward(self, queries: Tensor, places: Tensor) -> Tensor:
        """What to add to `queries`. All are [B, people, K + 1, width]; `places` encodes where each query is."""
        queries = self.norm(queries)
        placed = queries + places
        parts = self.query(placed), self.key(placed), self.value(queries)
        if self.group == "kind":
            return self.output(self._along_rows(*(part.transpose(1, 2) for part in parts)).transpose(1, 2))
        if self.group == "all":
            return self.output(self._along_rows(*(part.flatten(1, 2)[:, None] for part in parts)).reshape_as(queries))
        return self.output(self._along_rows(*parts))

    def _along_rows(self, query: Tensor, key: Tensor, value: Tensor) -> Tensor:
        """[B, groups, members, width]"""
        members, width = query.shape[2:]
        by_head = (part.reshape(-1, members, self.heads, width // self.heads) for part in (query, key, value))
        query_heads, key_heads, value_heads = (part.transpose(1, 2) for part in by_head)
        mixed = functional.scaled_dot_product_attention(query_heads, key_heads, value_heads)
        return mixed.transpose(1, 2).reshape_as(query)

    def extra_repr(self) -> str:
        return f"heads={self.heads}, group={self.group}"


class DeformableAttention(nn.Module):
    """Each query reads a weighted mean of the levels, at points that it chooses around its own (Zhu et al., 2021)."""

    def __init__(self, width: int, heads: int, strides: list[int]) -> None:
        super().__init__()
        self.heads, self.strides = heads, strides
        samples = heads * len(strides) * POINTS
        self.norm = nn.LayerNorm(width)
        self.offsets, self.weights = nn.Linear(width, 2 * samples), nn.Linear(width, samples)
        self.value, self.output = nn.Linear(width, width), nn.Linear(width, width)
        # At first each head looks its own way, from the query's point outwards.
        angles = torch.arange(heads) * (2 * math.pi / heads)
        rays = torch.stack([angles.cos(), angles.sin()], -1)[:, None, None] * torch.arange(POINTS)[:, None]
        with torch.no_grad():
            for layer in (self.offsets, self.weights):
                layer.weight.zero_()
                layer.bias.zero_()
            self.offsets.bias.copy_(rays.expand(-1, len(strides), -1, -1).flatten())

    def read(self, levels: list[Tensor]) -> list[Tensor]:
        """Levels [B, H, W, width] as values, [B x heads, width / heads, H, W]."""
        values = (self.value(level).float().permute(0, 3, 1, 2) for level in levels)
        return [value.reshape(-1, value.shape[1] // self.heads, *value.shape[2:]) for value in values]

    def forward(self, queries: Tensor, points: Tensor, sizes: Tensor, values: list[Tensor]) -> Tensor:
        """What to add to `queries` [B, Q, width]. `points` and their people's `sizes` are [B, Q, 2], in pixels."""
        batch, count, width = queries.shape
        queries = self.norm(queries)
        offsets = self.offsets(queries).float().reshape(batch, count, self.heads, -1, 2)
        spots = points[:, :, None, None] + offsets * sizes[:, :, None, None] / (2 * POINTS)
        spots = spots.transpose(1, 2).reshape(-1, count, len(values), POINTS, 2)
        weights = self.weights(queries).float().reshape(batch, count, self.heads, -1).softmax(-1)
        weights = weights.transpose(1, 2).reshape(-1, 1, count, len(values), POINTS)
        means = []
        for level, (value, stride) in enumerate(zip(values, self.strides, strict=True)):
            x, y = (spots[:, :, level] * (2 / stride)).unbind(-1)
            grid = torch.stack([x / value.shape[3], y / value.shape[2]], -1) - 1
            means.append((functional.grid_sample(value, grid, align_corners=False) * weights[:, :, :, level]).sum(-1))
        return self.output(torch.stack(means).sum(0).reshape(batch, width, count).transpose(1, 2))
