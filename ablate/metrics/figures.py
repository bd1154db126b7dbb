"""Figures read from ranked verdicts. Each takes `weights` [draws, images] int32, and gives [draws, classes]."""

import numpy as np

from ..boxes.compiled import kernel
from ..boxes.detections import Array
from .ranked import Ranked

FPPI_REFERENCES = np.logspace(-2, 0, 9)  # false positives per image
LEAST_MISS_RATE = 1e-10  # stands for 0, which has no logarithm


def average_recall(ranked: Ranked, thresholds: int, weights: Array, allowed: Array | None = None) -> Array:
    """The share of truths found, averaged over the thresholds, by the detections that `allowed` marks."""
    rows = np.flatnonzero(ranked.hit if allowed is None else ranked.hit * allowed)
    label = np.repeat(np.arange(ranked.classes), np.diff(np.searchsorted(rows, ranked.starts)))
    found = ranked.totals(ranked.image[rows], label, np.bitwise_count(ranked.hit[rows]), weights)
    return share(found / thresholds, ranked.truths(weights))


def places_in_image(ranked: Ranked, images: int) -> Array:
    """[detections] how many of the same image and class are better."""
    places = np.empty(len(ranked.image), np.int32)
    _count_places(ranked.image, ranked.starts, np.zeros(images, np.int32), places)
    return places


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
def _count_places(image: Array, starts: Array, counts: Array, places: Array) -> None:
    for label in range(len(starts) - 1):
        for row in range(starts[label], starts[label + 1]):
            places[row] = counts[image[row]]
            counts[image[row]] += 1
        for row in range(starts[label], starts[label + 1]):
            counts[image[row]] = 0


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
