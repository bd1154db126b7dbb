"""The views of one image that a detector sees (tiles, scales, mirror images), and the way back from each."""

from dataclasses import dataclass

import numpy as np

from ..boxes.detections import Detections
from ..boxes.resize import fitted_sizes
from ..boxes.seams import combine_tiles
from ..boxes.skeletons import SKELETONS
from ..boxes.tiles import tile_windows
from ..recipe import Predict

STRIDE = 32  # scaled canvases are multiples of this, as feature pyramids prefer
EDGE_PIXELS = 2  # on the canvas: a box that ends this near a tile's edge may go on past it


@dataclass(frozen=True)
class View:
    window: tuple[int, int, int, int]  # xyxy in the image
    canvas: tuple[int, int]
    fitted: tuple[int, int]  # the window's size on the canvas
    mirrored: bool

    def to_image(self, found: Detections) -> Detections:
        """From the canvas's pixels to the image's, without boxes that are not finite, empty, or in the padding."""
        x1, y1, x2, y2 = found.boxes.T
        on_image = (x2 > 0) & (y2 > 0) & (x1 < self.fitted[0]) & (y1 < self.fitted[1])
        found = found[on_image & np.isfinite(found.boxes).all(axis=1) & np.isfinite(found.scores)]
        left, top, right, bottom = self.window
        scale = np.array([right - left, bottom - top]) / self.fitted * (-1 if self.mirrored else 1, 1)
        origin = np.array([right if self.mirrored else left, top])
        boxes = found.boxes * np.tile(scale, 2) + np.tile(origin, 2)
        placed = found.but(boxes=boxes[:, [2, 1, 0, 3]] if self.mirrored else boxes)
        if "keypoints" in placed.extras:
            points = placed.extras["keypoints"].astype(np.float32)
            points[..., :2] = points[..., :2] * scale + origin
            skeleton = SKELETONS.get(points.shape[1]) if self.mirrored else None
            placed.extras["keypoints"] = points[:, skeleton.mirrored] if skeleton else points
        return placed[(placed.boxes[:, 2] > placed.boxes[:, 0]) & (placed.boxes[:, 3] > placed.boxes[:, 1])]


def is_plain(predict: Predict) -> bool:
    """Whether the only view is the whole frame as it is."""
    return predict.tiles == (1, 1) and predict.scales == (1.0,) and not predict.flip


def passes_over(size: tuple[int, int], resize: str, predict: Predict) -> list[list[View]]:
    """One pass for each scale and flip. A pass has one view for each tile."""
    assert predict.size is not None, "Trainer.resolve chooses predict.size"
    windows = tile_windows(size, predict.tiles, predict.tile_overlap)
    passes = []
    for scale in predict.scales:
        width, height = (side if scale == 1 else max(round(side * scale / STRIDE), 1) * STRIDE for side in predict.size)
        fitted = tuple(fitted_sizes(windows[0, 2:] - windows[0, :2], (width, height), resize).tolist())
        for mirrored in {False: (False,), True: (False, True), "only": (True,)}[predict.flip]:
            passes.append([View(tuple(window), (width, height), fitted, mirrored) for window in windows.tolist()])
    return passes


def whole_frame(tiles: list[tuple[View, Detections]], columns: int) -> Detections:
    """One pass's candidates in the image's pixels, from those on each tile's canvas."""
    first = tiles[0][0]
    slack = EDGE_PIXELS * float(np.max(np.subtract(first.window[2:], first.window[:2]) / first.fitted))
    windows = np.array([view.window for view, _ in tiles])
    return combine_tiles([view.to_image(found) for view, found in tiles], windows, columns, slack)
