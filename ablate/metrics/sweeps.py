"""Figures that depend on a score threshold: F1, counting error, the Jaccard index and FDDB's ROC.

Each is a ratio of two sums that change with every detection let in. So one running sum gives it at all thresholds.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..boxes.detections import Array
from .figures import running_sums, share

JACCARD_THRESHOLDS = np.arange(10) / 10
FDDB_FALSE_POSITIVES = 1000  # where the ROC is read


@dataclass(frozen=True, eq=False)
class Sweep:
    """Rows are the numerator and the denominator."""

    image: Array  # [detections], best first
    score: Array
    start: Array  # [2, images] with no detection
    steps: Array  # [2, detections]
    grid: Array | None = None  # the thresholds that a score must exceed; without one, every score is tried, inclusive

    def thresholds(self) -> Array:
        """Falling, so that of equally good thresholds the first lets in the least."""
        if self.grid is not None:
            return self.grid[::-1]
        above_all = np.nextafter(self.score[0], np.float32(np.inf)) if len(self.score) else np.float32(1)
        return np.r_[above_all, self.score[np.diff(self.score, prepend=np.float32(np.inf)) < 0]]

    def kept(self, thresholds: Array) -> Array:
        """How many detections each threshold lets in."""
        return np.searchsorted(-self.score, -thresholds.astype(np.float32), "right" if self.grid is None else "left")

    def sums(self, weights: Array, kept: Array) -> Array:
        """[2, thresholds] for one draw, `weights` [images]."""
        running = np.empty((2, len(self.image) + 1))
        running[:, 0] = self.start @ weights
        np.multiply(self.steps, weights.take(self.image), out=running[:, 1:])
        return running.cumsum(axis=1, out=running).take(kept, axis=1)

    def ratios(self, weights: Array, kept: Array) -> Array:
        return share(*self.sums(weights, kept))


def sweep_of(metric: str, arrays: Mapping[str, Array]) -> Sweep:
    """`arrays` are those of `Matches`. The counting sweeps give the mean error, absolute error or squared error."""
    image, score, images = arrays["image"], arrays["score"], len(arrays["labelled"])
    protocol = "jaccard" if metric == "jaccard" else "fddb" if metric.startswith("fddb") else "coco"
    truths = np.bincount(arrays["truth_image"][arrays[f"{protocol}.counted"][0]], minlength=images).astype(float)
    zeros = np.zeros(images)
    if protocol == "fddb":  # not a ratio: the faces found, and the false positives
        whole, overlap = arrays["fddb.gains"].astype(float)
        steps = [overlap if metric == "fddb_continuous" else whole, ~arrays["fddb.inside"] - whole]
        return Sweep(image, score, np.stack([zeros, zeros]), np.stack(steps))
    if protocol == "jaccard":  # the sum of the images' indices, over the number of images that have one
        gains = arrays["jaccard.gains"].astype(float)
        after = np.stack([running_sums(image, gains[0], zeros), running_sums(image, gains[1], truths)])
        new, old = (np.stack([pairs / np.maximum(union, 1), union > 0]) for pairs, union in (after, after - gains))
        return Sweep(image, score, np.stack([zeros, truths > 0]), new - old, JACCARD_THRESHOLDS)
    seen = 1.0 - (arrays["coco.excused"][0] & 1)
    if metric == "f1":
        return Sweep(image, score, np.stack([zeros, truths]), np.stack([2.0 * (arrays["coco.hit"][0] & 1), seen]))
    loss = {"count_bias": np.positive, "count_mae": np.abs, "count_rmse": np.square}[metric]
    error = running_sums(image, seen, -truths)
    start = np.stack([loss(-truths), arrays["labelled"].any(axis=1)])
    return Sweep(image, score, start, np.stack([loss(error) - loss(error - seen), np.zeros(len(seen))]))
