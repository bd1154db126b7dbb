"""The training images as a detector will be shown them, and what every classical trainer reads from their boxes."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ablate.boxes.detections import Array, Detections, DetectionSet
from ablate.boxes.overlap import iou_matrix
from ablate.boxes.resize import fitted_sizes, paste
from ablate.data.cache import resized_pixels
from ablate.data.dataset import Dataset
from ablate.errors import SettingError
from ablate.recipe import Input

FITTED_IMAGES = 60
FITTED_IOU = 0.3  # low, as a window may be far wider than what it finds
MIN_FITTED_PAIRS = 5


class Canvases:
    """`truth` and `objects`, which leaves out the ignore regions, are in the pixels of the canvas."""

    def __init__(self, data: Dataset, settings: Input) -> None:
        assert settings.size is not None
        self.data, self.size = data, settings.size
        self._fitted = fitted_sizes(data.sizes, self.size, settings.resize)
        scales, flat = np.tile(self._fitted / data.sizes, 2)[data.truth.image_of_row], data.truth.flat
        self.truth: DetectionSet = replace(data.truth, flat=flat.but(boxes=flat.boxes * scales))
        self.objects = self.truth.where(~flat.extras["ignore"])

    def __len__(self) -> int:
        return len(self.data)

    def pixels(self, image: int) -> Array:
        canvas = np.empty((self.size[1], self.size[0], 3), np.uint8)
        paste(resized_pixels(self.data.images[image], tuple(self._fitted[image].tolist())), canvas)
        return canvas


def sides(boxes: Array) -> Array:
    """[..., 2] width and height."""
    return boxes[..., 2:] - boxes[..., :2]


def spread(count: int, most: int) -> Array:
    """Up to `most` indices, evenly over `count`."""
    return np.unique(np.linspace(0, count - 1, min(count, most)).astype(int))


def one_class(data: Dataset, key: str, what: str) -> None:
    if len(data.classes) > 1:
        raise SettingError(
            key, f"{what} cannot tell {len(data.classes)} classes apart. Use data of one class, or another trainer."
        )


def within(windows: Array, shares: Array) -> Array:
    """[N, 4] the boxes that lie at `shares` [4], xyxy from 0 to 1, of `windows` [N, 4]."""
    return np.tile(windows[:, :2], 2) + shares * np.tile(sides(windows), 2)


def fit_shares(canvases: Canvases, detect: Callable[[Array], Detections], shares: Array) -> Array:
    """Where the user's boxes lie in the windows of a ready-made detector, which was trained on other boxes.

    `detect` gives windows, and `shares` is the first guess. Each object votes with its best-scoring window.
    """
    labelled, votes = np.flatnonzero(canvases.objects.counts), []
    for image in labelled[spread(len(labelled), FITTED_IMAGES)]:
        found, boxes = detect(canvases.pixels(image)), canvases.objects[image].boxes
        if len(found):
            near = iou_matrix(boxes, within(found.boxes, shares)) >= FITTED_IOU
            windows = found.boxes[np.where(near, found.scores, -np.inf).argmax(axis=1)]
            votes += list(((boxes - np.tile(windows[:, :2], 2)) / np.tile(sides(windows), 2))[near.any(axis=1)])
    return np.median(votes, axis=0) if len(votes) >= MIN_FITTED_PAIRS else shares
