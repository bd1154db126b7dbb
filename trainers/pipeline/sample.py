"""One training image with its labels, and the geometric steps that keep the two together."""

from dataclasses import dataclass, replace
from typing import Self

import cv2
import numpy as np

from ablate.boxes.detections import Array, Detections
from ablate.boxes.resize import resize
from ablate.boxes.skeletons import SKELETONS


@dataclass(frozen=True)
class Sample:
    """Boxes are xyxy in `pixels`, and have the extra `ignore` [N] bool.

    With a mask branch, `objects` also has `mask` [N, M, M] uint8, which fills the box `mask_frame` [N, 4].
    For a pose model it has `keypoints` [N, K, 3]: x, y, and 0 for one that is not labelled.
    """

    pixels: Array  # [H, W, 3] uint8 RGB; it may be shared, so never write to it
    objects: Detections
    heads: Detections

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[0]

    def moved(self, pixels: Array, scale: Array | float = 1.0, shift: Array | float = 0.0) -> Self:
        """New pixels, in which each point (x, y) of the old lies at point * scale + shift."""
        factors, offsets = np.resize(scale, 4), np.resize(shift, 4)

        def move(boxes: Array) -> Array:
            corners = (boxes * factors + offsets).astype(np.float32).reshape(-1, 2, 2)
            return np.sort(corners, axis=1).reshape(-1, 4)  # a mirror swaps left and right

        objects = self.objects.but(boxes=move(self.objects.boxes))
        if "mask_frame" in objects.extras:
            objects.extras["mask_frame"] = move(objects.extras["mask_frame"])
        if "keypoints" in objects.extras:
            points = objects.extras["keypoints"] = objects.extras["keypoints"].copy()
            points[..., :2] = points[..., :2] * factors[:2] + offsets[:2]
        return replace(self, pixels=pixels, objects=objects, heads=self.heads.but(boxes=move(self.heads.boxes)))

    def resized(self, size: tuple[int, int]) -> Self:
        return self if size == self.size else self.moved(resize(self.pixels, size), np.divide(size, self.size))

    def mirrored(self) -> Self:
        mirror = self.moved(cv2.flip(self.pixels, 1), np.array([-1, 1]), np.array([self.size[0], 0]))
        if "mask" in mirror.objects.extras:
            mirror.objects.extras["mask"] = mirror.objects.extras["mask"][:, :, ::-1]
        if (points := mirror.objects.extras.get("keypoints")) is not None:
            mirror.objects.extras["keypoints"] = points[:, SKELETONS[points.shape[1]].mirrored]
        return mirror

    def cropped(self, window: Array, min_share: float = 0.0) -> Self:
        """The part inside `window` (int xyxy). Boxes that keep less than `min_share` become ignore regions."""
        # Only the sides that cut through the image clip: a box that left the image before still may.
        cuts = np.where(window == (0, 0, *self.size), (-np.inf, -np.inf, np.inf, np.inf), window)

        def cut(labels: Detections) -> Detections:
            share = retained_share(labels.boxes, window[None], self.size)[0]
            clipped = labels.but(boxes=clip(labels.boxes, cuts))
            clipped.extras["ignore"] = labels.extras["ignore"] | (share < min_share)
            if "keypoints" in labels.extras:
                points = clipped.extras["keypoints"] = labels.extras["keypoints"].copy()
                points[..., 2] *= ((points[..., :2] >= cuts[:2]) & (points[..., :2] <= cuts[2:])).all(axis=2)
            return clipped[share > 0]

        left, top, right, bottom = window
        inside = replace(self, objects=cut(self.objects), heads=cut(self.heads))
        return inside.moved(self.pixels[top:bottom, left:right], shift=-window[:2])


def clip(boxes: Array, windows: Array) -> Array:
    """Boxes cut to windows. Both are [..., 4], and broadcast."""
    return np.clip(boxes, np.tile(windows[..., :2], 2), np.tile(windows[..., 2:], 2))


def area(boxes: Array) -> Array:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def retained_share(boxes: Array, windows: Array, size: tuple[int, int]) -> Array:
    """[windows, boxes] how much of each box's part in the image lies inside each window."""
    in_image = clip(boxes, np.array([0, 0, *size]))
    return area(clip(in_image, windows[:, None])) / np.maximum(area(in_image), 1e-9)
