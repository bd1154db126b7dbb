"""Overlapping tiles of a frame."""

import numpy as np

from .detections import Array


def tile_share(grid: tuple[int, int], overlap: float | None) -> Array:
    """[2] a tile's width and height as shares of the frame, when neighbours share `overlap` of the frame."""
    cuts = np.asarray(grid)
    return (1 + (cuts - 1) * (overlap or 0)) / cuts


def tile_windows(size: tuple[int, int], grid: tuple[int, int], overlap: float | None) -> Array:
    """[columns x rows, 4] int xyxy, row by row. The tiles are equal in size, and cover every pixel."""
    width, height = np.minimum(np.ceil(tile_share(grid, overlap) * size - 1e-9), size).astype(np.int64)
    left, top = np.meshgrid(
        np.rint(np.linspace(0, size[0] - width, grid[0])), np.rint(np.linspace(0, size[1] - height, grid[1]))
    )
    return np.stack([left, top, left + width, top + height], axis=-1).reshape(-1, 4).astype(np.int64)
