"""One plane of a protocol's verdicts, in the form that every curve is read from."""

from dataclasses import dataclass

import numpy as np

from ..boxes.detections import Array


@dataclass(frozen=True, eq=False)
class Ranked:
    """Detections class by class, and best first within each: class c has the rows `starts[c]:starts[c + 1]`."""

    starts: Array  # [classes + 1]
    image: Array  # [detections] int32
    score: Array
    hit: Array  # [detections] uint16, one bit per threshold
    excused: Array  # the same, for detections that are neither true nor false
    truth_image: Array  # [truths] of those that are to be found
    truth_label: Array

    @property
    def classes(self) -> int:
        return len(self.starts) - 1

    @property
    def label(self) -> Array:
        return np.repeat(np.arange(self.classes), np.diff(self.starts))

    def truths(self, weights: Array) -> Array:
        """[draws, classes] how many truths each draw holds."""
        return self.totals(self.truth_image, self.truth_label, None, weights)

    def totals(self, image: Array, label: Array, values: Array | None, weights: Array) -> Array:
        """[draws, classes] the sum of `values` (or the count) of rows, each as often as its image is drawn."""
        if len(weights) == 1:
            drawn = weights[0, image]
            return np.bincount(label, drawn if values is None else drawn * values, self.classes)[None].astype(float)
        images = weights.shape[1]
        table = np.bincount(image.astype(np.int64) * self.classes + label, values, images * self.classes)
        return weights @ table.reshape(images, self.classes).astype(float)
