"""One plane of a protocol's verdicts, in the form that every curve is read from."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..boxes.compiled import kernel
from ..boxes.detections import Array


@dataclass(frozen=True, eq=False)
class Ranked:
    """Detections class by class, and best first within each: class c has the rows `starts[c]:starts[c + 1]`."""

    starts: Array  # [classes + 1]
    image: Array  # [detections] int32
    score: Array
    hit: Array  # [detections] uint16, one bit per threshold
    excused: Array  # the same, for detections that are neither true nor false
    truth_image: Array  # [truths] int32
    truth_label: Array
    counted: Array  # [truths] bool: those that are to be found

    @property
    def classes(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def label(self) -> Array:
        return np.repeat(np.arange(self.classes, dtype=np.int32), np.diff(self.starts))

    def truths(self, weights: Array) -> Array:
        """[draws, classes] how many truths each draw holds."""
        return self.totals(self.truth_image, self.truth_label, self.counted.view(np.uint8), weights)

    def totals(self, image: Array, label: Array, values: Array, weights: Array) -> Array:
        """[draws, classes] the sum of the rows' uint8 `values`, each as often as its image is drawn."""
        one_draw = len(weights) == 1  # it needs no table by image, which is large where classes are many
        table = np.zeros((1 if one_draw else weights.shape[1], self.classes))
        _add_up(image, label, values, weights[0] if one_draw else weights[:0].ravel(), table)
        return table if one_draw else weights @ table


@kernel
def _add_up(image: Array, label: Array, values: Array, weights: Array, table: Array) -> None:
    for row in range(len(values)):
        if len(weights):
            table[0, label[row]] += values[row] * weights[image[row]]
        else:
            table[image[row], label[row]] += values[row]
