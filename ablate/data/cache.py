"""The machine's cache. Everything in it can be made again, so it is safe to delete."""

import shutil
import uuid

import numpy as np

from ..boxes.detections import Array
from ..boxes.resize import resize
from .cache_home import cache_folder
from .dataset import Image
from .pixels import read_image

MIN_FREE_BYTES = 5 << 30  # the cache stops growing here, and leaves the rest of the disk to results


def resized_pixels(image: Image, size: tuple[int, int]) -> Array:
    """[height, width, 3] uint8 RGB, decoded and resized once per machine. Treat it as read-only."""
    if not image.digest:
        return resize(read_image(image.path), size)
    folder = cache_folder(f"pixels/{image.digest[:2]}")
    path = folder / f"{image.digest}-{size[0]}x{size[1]}.rgb"
    if path.exists() and path.stat().st_size == 3 * size[0] * size[1]:
        return np.fromfile(path, np.uint8).reshape(size[1], size[0], 3)
    pixels = resize(read_image(image.path), size)
    if shutil.disk_usage(folder).free > MIN_FREE_BYTES:
        partial = folder / f"{uuid.uuid4().hex}.partial"
        pixels.tofile(partial)
        partial.replace(path)
    return pixels
