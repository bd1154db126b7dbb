"""Figures read from ranked verdicts. Each takes `weights` [draws, images] int32, and gives [draws, classes]."""

from itertools import pairwise

import numpy as np

from ..boxes.compiled import kernel
from ..boxes.detections import Array
from .ranked import Ranked

FPPI_REFERENCES = np.logspace(-2, 0, 9)  # false positives per image
LEAST_MISS_RATE = 1e-10  # stands for 0, which has no logarithm


def average_recall(ranked: Ranked, thresholds: int, weights: Array, allowed: Array | None = None) -> Array:
    """The share of truths found, averaged over the thresholds, by the detections that `allowed` marks."""
    passed = np.bitwise_count(ranked.hit)
    found = ranked.totals(ranked.image, ranked.label, passed if allowed is None else passed * allowed, weights)
    return share(found / thresholds, ranked.truths(weights))


def envelope_precision(
    ranked: Ranked, weights: Array, eleven_points: bool = False, levels: Array | None = None
) -> Array:
    """VOC's AP: the area under the precision's envelope, or its mean at 11 recalls.

    With `levels` [detections], the curve has a point only where a level ends.
    """
    truths = ranked.truths(weights)
    result = np.full(truths.shape, np.nan)
    for label, (start, stop) in enumerate(pairwise(ranked.starts)):
        hit, image = ranked.hit[start:stop], ranked.image[start:stop]
        steps = np.stack([hit, 1 - ranked.excused[start:stop]])
        points = np.flatnonzero(hit if levels is None else np.diff(levels[start:stop], append=np.inf))
        for draw in np.flatnonzero(truths[:, label]):
            hits, seen = np.cumsum(steps * weights[draw].take(image), axis=1).take(points, axis=1)
            envelope = np.maximum.accumulate((hits / np.maximum(seen, 1))[::-1])[::-1]
            recall = hits / truths[draw, label]
            if eleven_points:
                result[draw, label] = np.append(envelope, 0)[np.searchsorted(recall, np.linspace(0, 1, 11))].mean()
            else:
                result[draw, label] = np.diff(recall, prepend=0) @ envelope
    return result


def wider_levels(scores: Array) -> Array:
    """The first of WIDER's 1,000 thresholds that each score passes, once scores are scaled to span 0 to 1."""
    if not len(scores) or np.ptp(scores) == 0:
        return np.zeros(len(scores))
    scaled = (scores.astype(float) - scores.min()) / np.ptp(scores.astype(float))
    return np.searchsorted(np.arange(1, 1001) / 1000 - 1, -scaled)


def running_sums(groups: Array, values: Array, start: Array) -> Array:
    """[N] for each row, `start[group]` plus the `values` of its group up to and including it."""
    sums = np.empty(len(values))
    _run(groups.astype(np.int64, copy=False), np.ascontiguousarray(values, float), start.astype(float), sums)
    return sums


def miss_rates(ranked: Ranked, weights: Array, images: Array, references: Array) -> Array:
    """[draws, classes, references] the miss rate where the false positives per image first reach each reference.

    `images` [draws, classes] counts those that label the class.
    """
    found = np.empty((*images.shape, len(references)))
    _hits_until(ranked.hit, ranked.excused, ranked.image, ranked.starts, weights, images, references, found)
    return 1 - share(found, ranked.truths(weights)[..., None])


def log_average_miss_rate(ranked: Ranked, weights: Array, images: Array) -> Array:
    rates = miss_rates(ranked, weights, images, FPPI_REFERENCES)
    return np.exp(np.log(np.maximum(rates, LEAST_MISS_RATE)).mean(axis=-1))


def share(part: Array, whole: Array) -> Array:
    """NaN where the whole is 0."""
    return part / np.where(whole > 0, whole, np.nan)


@kernel
def _run(groups: Array, values: Array, totals: Array, sums: Array) -> None:
    for row in range(len(groups)):
        totals[groups[row]] += values[row]
        sums[row] = totals[groups[row]]


@kernel
def _hits_until(
    hit: Array,
    excused: Array,
    image: Array,
    starts: Array,
    weights: Array,
    images: Array,
    references: Array,
    out: Array,
) -> None:
    for draw in range(len(weights)):
        for label in range(len(starts) - 1):
            row, hits, false = starts[label], 0, 0
            for index in range(len(references)):
                while row < starts[label + 1] and false / images[draw, label] < references[index]:
                    hits += weights[draw, image[row]] * hit[row]
                    false += weights[draw, image[row]] * (1 - hit[row] - excused[row])
                    row += 1
                out[draw, label, index] = hits
