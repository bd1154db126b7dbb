"""Instance masks as small patches, which are cheap to carry through augmentation."""

import cv2
import numpy as np
from pycocotools import mask as rle

from ablate.boxes.detections import Array

from .sample import clip

PATCH = 56  # twice the mask branch's output
MAX_MASKS = 16  # per image and epoch, drawn at random: each costs a decode at the image's full size


def mask_patches(counts: Array, boxes: Array, size: tuple[int, int], rng: np.random.Generator) -> dict[str, Array]:
    """The extras `mask` and `mask_frame` of a `Sample`. An object without a mask has an empty frame."""
    patches, frames = np.zeros((len(boxes), PATCH, PATCH), np.uint8), np.zeros((len(boxes), 4), np.float32)
    windows = np.rint(clip(boxes, np.array([0, 0, *size]))).astype(np.int64)
    usable = counts.astype(bool) & (windows[:, 2:] > windows[:, :2]).all(axis=1)
    for row in rng.permutation(np.flatnonzero(usable))[:MAX_MASKS]:
        left, top, right, bottom = frames[row] = windows[row]
        mask = rle.decode({"size": [size[1], size[0]], "counts": counts[row]})
        patches[row] = cv2.resize(mask[top:bottom, left:right] * 255, (PATCH, PATCH), interpolation=cv2.INTER_AREA)
    return {"mask": patches, "mask_frame": frames}
