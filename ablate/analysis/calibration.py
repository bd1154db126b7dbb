"""Fits the curve from a model's own scores, on any scale, to the chance that a box is right."""

import numpy as np

from ..boxes.calibration import Curve
from ..boxes.detections import Array
from ..metrics.matches import Matches

BINS = 12  # of equally many right boxes, cut again into as many of equally many boxes
RIGHT_PER_BIN = 20  # fewer bins where they would hold less
TILT = 0.02  # the share of a calibrated score that is its bin's rank, so that a level stretch keeps the model's order


def fit_curve(matches: Matches, images: Array) -> Curve:
    """Isotonic regression on binned scores, over the `images` [images] that are not 0. Right means IoU 0.5 or more."""
    from scipy.optimize import isotonic_regression  # slow to import

    ranked = matches.ranked("coco")
    judged = (images[ranked.image] > 0) & (ranked.excused & 1 == 0)
    scores, right = ranked.score[judged].astype(float), ranked.hit[judged] & 1
    if not len(scores):
        return ((0.0, 0.0), (1.0, 1.0))
    cuts = np.linspace(0, 1, np.clip(right.sum() // RIGHT_PER_BIN, 2, BINS) + 1)[1:-1]
    edges = np.unique([np.quantile(part, cuts) for part in (scores, scores[right > 0]) if len(part)])
    bins = np.unique(np.searchsorted(edges, scores), return_inverse=True)[1]
    sizes = np.bincount(bins)
    centres = np.bincount(bins, scores) / sizes
    chances = isotonic_regression(np.bincount(bins, right) / sizes, weights=sizes).x
    chances = (1 - TILT) * chances + TILT * np.arange(1, len(sizes) + 1) / (len(sizes) + 1)
    # The ends lie past any score seen, so that the strongest boxes of new images do not tie.
    reach = np.ptp(scores) or 1.0
    points = [(scores.min() - reach, 0), *zip(centres, chances, strict=True), (scores.max() + reach, 1)]
    return tuple((float(own), float(chance)) for own, chance in points)
