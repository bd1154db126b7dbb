"""Finds the boxes that touch a box: 32 at a time with SIMD, and in a large image only among those of nearby cells."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from .compiled import Box, inner_kernel
from .detections import Array

BLOCK = 32  # boxes per block: one bit each in a 32-bit mask
PER_CELL = 128  # of the boxes that may be put
FEW_CELLS = 4  # along a side; with fewer, reading every block is as quick

# corners: block by block, 32 values of x1, then of y1, x2 and y2. A box's place is its block * 32 + its lane.
# grid:    the values named below. With no cells, a box's place is its slot, and the other arrays are not used.
# newest:  [cells + 1] the last place taken in each cell, or -1. The last entry is for boxes larger than a cell.
# older:   [blocks] the last place of the same cell's block before, or -1
# slots:   [places] whose box lies at each
# homes:   [slots, 2] each one's place and cell
Table = tuple[Array, Array, Array, Array, Array, Array]
_SIDE, _LEFT, _TOP, _PER_X, _PER_Y, _OVERHANG, _BLOCKS, _SLOTS = range(8)  # _SIDE and _OVERHANG are in cells


def new_table(counts: Array) -> tuple[Table, Array]:
    """A table with room for the largest of `counts`, and the array that `touching` fills."""
    most = int(counts.max(initial=0))
    lists = most // PER_CELL + 1
    blocks = most // BLOCK + lists
    newest, older, slots, found = (np.empty(size, np.int64) for size in (lists, blocks, blocks * BLOCK, most))
    corners, homes = np.zeros(4 * BLOCK * blocks, np.float32), np.empty((most, 2), np.int64)
    return (corners, np.zeros(8), newest, older, slots, homes), found


@inner_kernel
def clear(table: Table, boxes: Array, rows: Array) -> None:
    """Empties the table, and lays its cells over `boxes[rows]`. It then has room for as many, from slot 0 on."""
    grid, newest = table[1], table[2]
    grid[:] = 0
    side = int((len(rows) // PER_CELL) ** 0.5)
    if side < FEW_CELLS:
        return
    for axis in range(2):
        low, high = np.inf, -np.inf
        for row in rows:
            low, high = min(low, boxes[row, axis]), max(high, boxes[row, axis + 2])
        if not 0 < high - low < np.inf:
            return
        grid[_LEFT + axis], grid[_PER_X + axis] = low, side / (high - low)
    grid[_SIDE] = side
    newest[: side * side + 1] = -1


@inner_kernel
def put(table: Table, slot: int, box: Box) -> None:
    """Fills the next slot, or moves the box of an earlier one."""
    place = _file(table, slot, box) if table[1][_SIDE] else slot
    for side in range(4):
        table[0][(place // BLOCK * 4 + side) * BLOCK + place % BLOCK] = box[side]


@inner_kernel
def touching(table: Table, start: int, stop: int, box: Box, found: Array) -> int:
    """Writes to `found`, in rising order, the slots in [start, stop) that touch `box`. Returns how many."""
    corners, grid, newest, older, slots, _ = table
    side, count = int(grid[_SIDE]), 0
    if not side:
        for block in range(start // BLOCK, (stop + BLOCK - 1) // BLOCK):
            mask = _touched_lanes(corners, block, box)
            while mask:
                slot = block * BLOCK + np.int64(trailing_zeros(mask))
                mask = np.uint32(mask & (mask - np.uint32(1)))
                if start <= slot < stop:
                    found[count] = slot
                    count += 1
        return count

    x1, y1, x2, y2 = _in_cells(grid, box)
    reach = grid[_OVERHANG] + 1e-6  # for rounding
    left, top = _cell(x1 - reach, side), _cell(y1 - reach, side)
    right, bottom = _cell(x2 + reach, side), max(_cell(y2 + reach, side), top)  # an inverted box reads the large ones
    column, row, cell = left - 1, top, side * side
    while row <= bottom:
        last = newest[cell]
        while last >= 0 and slots[last] >= start:
            block = last // BLOCK
            mask = _touched_lanes(corners, block, box)
            while mask:
                place = block * BLOCK + np.int64(trailing_zeros(mask))
                mask = np.uint32(mask & (mask - np.uint32(1)))
                if place <= last and start <= slots[place] < stop:
                    found[count] = slots[place]
                    count += 1
            last = older[block]
        column, row = (column + 1, row) if column < right else (left, row + 1)
        cell = row * side + column
    _sort(found, count)
    return count


@inner_kernel
def _touched_lanes(corners: Array, block: int, box: Box) -> np.uint32:
    x1, y1, x2, y2 = np.float32(box[0]), np.float32(box[1]), np.float32(box[2]), np.float32(box[3])
    mask = np.uint32(0)
    for lane in range(BLOCK):
        at = block * 4 * BLOCK + lane  # unsigned indices need no test for wrap-around, so the loop vectorises
        across = (corners[np.uint64(at)] < x2) & (corners[np.uint64(at + 2 * BLOCK)] > x1)
        down = (corners[np.uint64(at + BLOCK)] < y2) & (corners[np.uint64(at + 3 * BLOCK)] > y1)
        mask = np.uint32(mask | np.uint32(np.uint32(across & down) << np.uint32(lane)))
    return mask


@inner_kernel
def _file(table: Table, slot: int, box: Box) -> int:
    """The box's place. It stays in the cell of its first centre, and searches reach as far as any box sticks out."""
    _, grid, newest, older, slots, homes = table
    side, (x1, y1, x2, y2) = int(grid[_SIDE]), _in_cells(grid, box)
    if slot == grid[_SLOTS]:
        fits = 0 <= x2 - x1 <= 1 and 0 <= y2 - y1 <= 1
        cell = _cell((y1 + y2) / 2, side) * side + _cell((x1 + x2) / 2, side) if fits else side * side
        place = newest[cell] + 1
        if place % BLOCK == 0:
            place = int(grid[_BLOCKS]) * BLOCK
            older[place // BLOCK] = newest[cell]
            grid[_BLOCKS] += 1
        newest[cell], slots[place], homes[slot, 0], homes[slot, 1] = place, slot, place, cell
        grid[_SLOTS] += 1
    row, column = divmod(homes[slot, 1], side)
    if row < side:
        grid[_OVERHANG] = max(grid[_OVERHANG], column - x1, row - y1, x2 - column - 1, y2 - row - 1)
    return homes[slot, 0]


@inner_kernel
def _in_cells(grid: Array, box: Box) -> Box:
    left, top, per_x, per_y = grid[_LEFT], grid[_TOP], grid[_PER_X], grid[_PER_Y]
    return (box[0] - left) * per_x, (box[1] - top) * per_y, (box[2] - left) * per_x, (box[3] - top) * per_y


@inner_kernel
def _cell(position: float, side: int) -> int:
    return int(min(position, side - 1)) if position > 0 else 0


@inner_kernel
def _sort(values: Array, count: int) -> None:
    """Shell's sort, because Numba's own allocates, and most calls have a handful of values."""
    gap = count
    while gap > 1:
        gap = gap // 3 if gap > 12 else 1
        for index in range(gap, count):
            value = values[index]
            while index >= gap and values[index - gap] > value:
                values[index] = values[index - gap]
                index -= gap
            values[index] = value
