"""A linear model of one kind of object: a root filter, and any parts. With no parts, it is the HOG detector."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Self

import numpy as np
from scipy.special import expit

from ablate.boxes.detections import Array, Detections
from ablate.protocol import Weights
from ablate.recipe import Predict

from .features import CELL, CHANNELS, Level, pyramid
from .kernels import correlate, distance_transform

SHIFT_SCALE = 0.3  # of the shifts among the features, which holds their costs back ten times as hard as the filters
MIN_SQUARE_COST = 0.01  # keeps every part near its anchor
SCORE_SLOPE = 3  # the SVM's margins, -1 and 1, become the scores 0.05 and 0.95


@dataclass(frozen=True, eq=False)
class Template:
    label: Array  # []
    box: Array  # [4] the object, in the window's pixels
    root: Array  # [36, rows, columns]
    bias: Array  # []
    parts: Array = field(default_factory=lambda: np.empty((0, CHANNELS, 1, 1), np.float32))  # [P, 36, side, side]
    anchors: Array = field(default_factory=lambda: np.empty((0, 2), np.int64))  # [P, 2] row, column, in fine blocks
    costs: Array = field(default_factory=lambda: np.empty((0, 4), np.float32))  # [P, 4] of dx^2, dx, dy^2, dy

    @property
    def window(self) -> Array:
        """Width and height in pixels."""
        return (np.array(self.root.shape[:0:-1]) + 1) * CELL

    @property
    def vector(self) -> Array:
        """A window's score is `vector . features + bias`."""
        return np.concatenate([self.root.ravel(), self.parts.ravel(), self.costs.ravel() / SHIFT_SCALE])

    def with_vector(self, vector: Array, bias: float) -> Self:
        root, parts, costs = np.split(vector.astype(np.float32), np.cumsum([self.root.size, self.parts.size]))
        costs = costs.reshape(-1, 4) * SHIFT_SCALE
        costs[:, ::2] = np.maximum(costs[:, ::2], MIN_SQUARE_COST)
        root, parts = root.reshape(self.root.shape), parts.reshape(self.parts.shape)
        return replace(self, root=root, parts=parts, costs=costs, bias=np.array(bias, np.float32))


class Response:
    """A template's `scores` [rows, columns] over a level, with each part at its best place."""

    def __init__(self, template: Template, level: Level) -> None:
        self.template, self.level = template, level
        self.scores = correlate(level.coarse, template.root) + template.bias
        self._places = []
        height, width = self.scores.shape
        for part, (top, left), cost in zip(template.parts, template.anchors, template.costs, strict=True):
            if self.scores.size:
                best, rows, columns = distance_transform(correlate(level.fine, part), cost)
                self.scores += best[top::2, left::2][:height, :width]
                self._places.append((rows, columns))

    def boxes(self, windows: Array) -> Array:
        """[N, 4] on the canvas. A window is an index into the flattened scores."""
        return self.level.boxes(*np.divmod(windows, max(self.scores.shape[1], 1)), self.template.box)

    def features(self, window: int) -> Array:
        template, (y, x) = self.template, divmod(window, self.scores.shape[1])
        pieces, shifts = [self.level.coarse[:, y : y + template.root.shape[1], x : x + template.root.shape[2]]], []
        side = template.parts.shape[-1]
        for (rows, columns), (top, left) in zip(self._places, template.anchors + np.array([2 * y, 2 * x]), strict=True):
            row = rows[top, left]
            column = columns[row, left]
            pieces.append(self.level.fine[:, row : row + side, column : column + side])
            shifts += [(column - left) ** 2, column - left, (row - top) ** 2, row - top]
        return np.concatenate([*(piece.ravel() for piece in pieces), -SHIFT_SCALE * np.array(shifts, np.float32)])


def scan(templates: Sequence[Template], canvas: Array, zoom: float, levels: int, settings: Predict) -> Detections:
    """The best windows of all the templates, over `levels` scales per octave."""
    found = []
    for level in pyramid(canvas, zoom, levels, [template.window for template in templates]):
        for template in templates:
            response = Response(template, level)
            scores = expit(SCORE_SLOPE * response.scores.ravel())
            passed = np.flatnonzero(scores >= settings.min_score)
            found.append(Detections(response.boxes(passed), scores[passed], np.full(len(passed), template.label)))
    every = Detections.concatenate(found)
    return every[np.argsort(-every.scores, kind="stable")[: settings.max_candidates]]


def to_weights(templates: Sequence[Template]) -> Weights:
    return {f"{number}.{name}": array for number, each in enumerate(templates) for name, array in vars(each).items()}


def from_weights(weights: Weights) -> list[Template]:
    names = [each.name for each in fields(Template)]
    count = len(weights) // len(names)
    return [Template(**{name: weights[f"{number}.{name}"] for name in names}) for number in range(count)]
