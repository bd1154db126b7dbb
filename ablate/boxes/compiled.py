"""What every Numba kernel shares: how it is compiled, and overlap."""

import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np

from .detections import Array

# Numba's cache watches only a kernel's own file. With this in their names, kernels follow the shared files too.
_REVISION = zlib.crc32(Path(__file__).read_bytes() + Path(__file__).with_name("table.py").read_bytes())

Box = tuple[float, float, float, float]


def kernel(function: Callable[..., Any], **extra: object) -> Any:
    """Compiles at the first call. A kernel may call those of its own file, of this one and of table.py."""
    function.__qualname__ += f"_{_REVISION:x}"
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **extra}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no folder is writable
        return numba.njit(**options)(function)


def inner_kernel(function: Callable[..., Any]) -> Any:
    """For the calls in a hot loop. It cannot allocate, and so is spared counting the references to its arrays."""
    return kernel(function, _nrt=False, forceinline=True)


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
