"""What every Numba kernel shares: how it is compiled, overlap, and a table that finds touching boxes with SIMD."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from .detections import Array

BLOCK = 32  # boxes per block of a table: one bit each in a 32-bit mask

# Numba's cache watches only a kernel's own file. With this in their names, kernels follow this file too.
_REVISION = zlib.crc32(Path(__file__).read_bytes())

Box = tuple[float, float, float, float]


def kernel(function: Callable[..., Any]) -> Any:
    """Compiles at the first call. A kernel may call those of its own file, and of this one."""
    function.__qualname__ += f"_{_REVISION:x}"
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no folder is writable
        return numba.njit(**options)(function)


@kernel
def box_at(boxes: Array, row: int) -> Box:
    """In float64, so that an overlap of exactly 0.5 between whole pixels is exactly 0.5."""
    return np.float64(boxes[row, 0]), np.float64(boxes[row, 1]), np.float64(boxes[row, 2]), np.float64(boxes[row, 3])


@kernel
def overlap(a: Box, b: Box, over_first: bool) -> float:
    """Intersection over union, or over the area of `a`. It is 0 where either box is empty."""
    width = (a[2] if a[2] < b[2] else b[2]) - (a[0] if a[0] > b[0] else b[0])
    height = (a[3] if a[3] < b[3] else b[3]) - (a[1] if a[1] > b[1] else b[1])
    if width <= 0 or height <= 0:
        return 0.0
    shared, area = width * height, (a[2] - a[0]) * (a[3] - a[1])
    return shared / (area if over_first else area + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def new_table(counts: Array) -> tuple[Array, Array]:
    """A table with room for the largest of `counts`, and the array that `touching` fills.

    The table is flat: block by block, it has 32 values of x1, then of y1, x2 and y2.
    """
    slots = (int(counts.max(initial=0)) // BLOCK + 1) * BLOCK
    return np.zeros(4 * slots, np.float32), np.empty(slots, np.int64)


@kernel
def put(table: Array, slot: int, box: Box) -> None:
    place = slot // BLOCK * 4 * BLOCK + slot % BLOCK
    for side in range(4):
        table[place + side * BLOCK] = box[side]


@kernel
def touching(table: Array, start: int, stop: int, box: Box, found: Array) -> int:
    """Writes to `found`, in rising order, the slots in [start, stop) that touch `box`. Returns how many."""
    x1, y1, x2, y2 = np.float32(box[0]), np.float32(box[1]), np.float32(box[2]), np.float32(box[3])
    count = 0
    for block in range(start // BLOCK, (stop + BLOCK - 1) // BLOCK):
        mask = np.uint32(0)
        for lane in range(BLOCK):
            at = block * 4 * BLOCK + lane  # unsigned indices need no test for wrap-around, so the loop vectorises
            across = (table[np.uint64(at)] < x2) & (table[np.uint64(at + 2 * BLOCK)] > x1)
            down = (table[np.uint64(at + BLOCK)] < y2) & (table[np.uint64(at + 3 * BLOCK)] > y1)
            mask = np.uint32(mask | np.uint32(np.uint32(across & down) << np.uint32(lane)))
        while mask:
            slot = block * BLOCK + np.int64(trailing_zeros(mask))
            mask = np.uint32(mask & (mask - np.uint32(1)))
            if start <= slot < stop:
                found[count] = slot
                count += 1
    return count
