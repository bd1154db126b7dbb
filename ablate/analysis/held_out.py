"""Figures on images that played no part in any choice, the score threshold's included."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..boxes.detections import Array, Detections, DetectionSet
from ..data.dataset import Dataset
from ..metrics.matches import Matches, match
from .intervals import Estimate, Noise, whole_and_draws

# The images that a choice serves (a mask; None for all), its detections, and the thresholds that came with it.
Part = tuple[Array | None, DetectionSet, Mapping[str, float]]

_ALL = -np.inf  # the threshold that lets in every box


def figures_of(matches: Matches, metric: str) -> dict[str, float]:
    """Every metric, and the study's own even where that is one class's."""
    return matches.summary() | matches.summary([metric])


@dataclass(frozen=True)
class HeldOut:
    figures: dict[str, float]
    values: Array  # [1 + draws] the study's metric: on all the images, then on each bootstrap draw
    group_ids: Array

    @classmethod
    def of(cls, data: Dataset, parts: Sequence[Part], metric: str) -> Self:
        def joined(thresholded: str | None) -> DetectionSet:
            chosen: dict[int, Detections] = {}
            for images, detections, thresholds in parts if thresholded else _on_one_scale(parts):
                kept = detections.where(detections.flat.scores >= np.float32(thresholds.get(thresholded or "", _ALL)))
                chosen |= {image: kept[image] for image in range(len(data)) if images is None or images[image]}
            return DetectionSet.stack([chosen[image] for image in range(len(data))])

        weights = whole_and_draws(data.group_ids)
        matches = match(data, joined(None))
        figures, values = figures_of(matches, metric), matches.resampled(metric, weights)
        for name in parts[0][2]:
            at_threshold = match(data, joined(name), name)
            figures |= at_threshold.summary([name], {name: _ALL})
            if name == metric:
                values = at_threshold.resampled(name, weights, _ALL)
        return cls(figures, values, data.group_ids)

    def gain_over(self, other: "HeldOut") -> Estimate:
        differences = self.values - other.values
        return Estimate(float(differences[0]), Noise.of_draws(differences[1:], self.group_ids))


def _on_one_scale(parts: Sequence[Part]) -> Sequence[Part]:
    """Folds are ranked together, but may have chosen models whose scores differ in scale.

    Each model's nth best box of a class, on all the images, gets the same score. That uses no label, and keeps the
    model's own order.
    """
    if not parts[1:]:
        return parts
    flats = [detections.flat for _, detections, _ in parts]
    scores = [flat.scores.copy() for flat in flats]
    for label in np.unique(np.concatenate([flat.labels for flat in flats])):
        rows = [np.flatnonzero(flat.labels == label) for flat in flats]
        falling = [-flat.scores[own] for flat, own in zip(flats, rows, strict=True)]
        scale = -np.sort(max(falling, key=len))
        for new, own, old in zip(scores, rows, falling, strict=True):
            new[own] = scale[np.searchsorted(np.sort(old), old)]
    return [
        (images, replace(found, flat=found.flat.but(scores=new)), thresholds)
        for (images, found, thresholds), new in zip(parts, scores, strict=True)
    ]
