"""What lies behind the figures: curves, and the kinds of error."""

from dataclasses import replace

import numpy as np

from ..boxes.detections import Array, DetectionSet
from ..data.dataset import Dataset
from .figures import miss_rates, share
from .matches import Matches
from .pairs import find_pairs
from .precision import RECALLS, precision_curves
from .protocols import IOU_THRESHOLDS, Scene

NEAR = 0.1  # the IoU from which a false box counts as aimed at an object

ERROR_KINDS = {
    "missed": "an object that no box found",
    "duplicate": "a second box on an object",
    "wrong_class": "a box on an object of another class",
    "between": "a box between two objects",
    "badly_placed": "a box near one object, with an IoU below 0.5",
    "background": "a box near no object",
}


def precision_recall_curve(matches: Matches, iou: float = 0.5) -> tuple[Array, Array]:
    """Recall [101] and precision [101], averaged over the classes. The mean of the precisions is the AP at `iou`."""
    index = int(np.abs(IOU_THRESHOLDS - iou).argmin())
    ranked = matches.ranked("coco")
    (truths,) = ranked.truths(matches.once)
    curves = precision_curves(ranked, range(index, index + 1), matches.once[0], truths)
    return RECALLS, share(curves.sum(axis=(0, 1)), np.sum(truths > 0))


def miss_rate_curve(matches: Matches) -> tuple[Array, Array]:
    """False positives per image [65], from 0.001 to 10 in equal ratios, and the miss rate [65] over the classes."""
    references = np.logspace(-3, 1, 65)
    images = matches.once @ matches.labelled.astype(float)
    (rates,) = miss_rates(matches.ranked("crowd"), matches.once, images, references)
    return references, share(np.nansum(rates, axis=0), np.isfinite(rates).sum(axis=0))


def fddb_roc(matches: Matches, continuous: bool = False) -> tuple[Array, Array]:
    """The total of false positives, and the true positive rate, at every score threshold."""
    sweep = matches.sweep("fddb_continuous" if continuous else "fddb_discrete")
    faces, false = sweep.sums(matches.once[0], sweep.kept(sweep.thresholds()))
    return false, share(faces, matches.objects("fddb").sum())


def error_counts(truth: Dataset, detections: DetectionSet, threshold: float) -> dict[str, Array]:
    """[images] counts of `found` and of each of `ERROR_KINDS`, for the scores from `threshold` up, at IoU 0.5.

    A false box is of the first kind that fits. It lies between two objects if it overlaps the second at least half as
    much as the first.
    """
    scene = Scene.of(truth, detections.where(detections.flat.scores >= np.float32(threshold)))
    found, objects = scene.detections, scene.truth.where(~scene.regions)
    verdicts = scene.greedy(scene.pairs, IOU_THRESHOLDS[:1], ~scene.regions[None])
    hit, excused = np.empty((2, len(found.flat)), bool)
    hit[scene.order], excused[scene.order] = verdicts["hit"][0], verdicts["excused"][0]
    no_regions = np.zeros(len(objects.flat), bool)
    near = find_pairs(found, objects, no_regions, NEAR)
    best, second = near.best_overlaps(), near.best_overlaps(skip=1)
    classless = (replace(boxes, flat=boxes.flat.but(labels=boxes.flat.labels * 0)) for boxes in (found, objects))
    on_any = np.diff(find_pairs(next(classless), next(classless), no_regions, 0.5).starts) > 0
    tests = {
        "found": hit,
        "excused": excused,
        "duplicate": best >= 0.5,
        "wrong_class": on_any,
        "between": (second > 0) & (second >= best / 2),
        "badly_placed": best > 0,
        "background": np.ones_like(hit),
    }
    kind, image = np.argmax(list(tests.values()), axis=0), found.image_of_row
    counts = {name: np.bincount(image[kind == index], minlength=len(found)) for index, name in enumerate(tests)}
    counts["missed"] = objects.counts - counts["found"]
    return {name: counts[name] for name in ("found", *ERROR_KINDS)}
