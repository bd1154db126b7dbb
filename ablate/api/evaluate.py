"""`ablate eval`: any system's detections against the truth, alone or beside a baseline."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from ..analysis.intervals import ALPHA, Estimate, Noise, group_draws, holm
from ..boxes.detections import Array, Detections, DetectionSet
from ..data.clips import clips_of
from ..data.dataset import BoxKind, Dataset
from ..data.detections_file import DetectionFile, align_to_truth, read_detections
from ..data.load import load_dataset
from ..errors import InputError
from ..metrics.catalog import TRACK_METRICS, metric_named
from ..metrics.diagnosis import error_counts
from ..metrics.matches import Matches, as_tracked, match

Output = str | Path | DetectionSet | Sequence[Detections]

# Problems of the truth that do not change a score.
_HARMLESS = {"bad_mask", "box_past_edge", "class_in_one_split", "duplicate_image", "missing_image", "missing_split"}
_HARMLESS_TO_TRACKS = {"no_scores", "other_classes"}


def evaluate(
    truth: str | Path | Dataset,
    detections: Output,
    baseline: Output | None = None,
    *,
    split: str | None = None,
    merge_classes: bool = False,
    box: BoxKind = "full",
    metrics: Sequence[str] = (),
    threshold: float | None = None,
    tracks: bool = False,
) -> dict[str, Any]:
    """Every figure that the data supports, as `ablate eval --json` prints them. No detection is capped.

    Detections in memory have one entry for each image (of `split`), and their labels index the truth's classes.
    With a `baseline`, `differences` has detections minus baseline for each of `metrics`, with its paired 95% interval.
    `threshold` is the score for F1, counts and kinds of error; by default each takes its best on these images.
    With `tracks`, or a tracking metric, the detections are a tracker's, and the figures are MOTA, IDF1 and HOTA.
    """
    tracks = tracks or any(metric_named(name).needs_tracks for name in metrics)
    metrics = metrics or ["hota" if tracks else "ap"]
    for name in metrics:
        metric_named(name)
    if threshold is not None and not math.isfinite(threshold):
        raise InputError(f"The score threshold must be a number, not {threshold}.")
    whole = (truth if isinstance(truth, Dataset) else load_dataset(truth)).with_boxes(box)
    files = [
        _as_file(output, whole, split) for output in ([detections] if baseline is None else [detections, baseline])
    ]
    data, aligned = align_to_truth(whole, files, split=split, merge_classes=merge_classes)
    order = _by_id(data)
    data, outputs = data.take(order), [found.take(order) for found in aligned.detections]
    if tracks:
        outputs = [_as_tracks(file, found, threshold) for file, found in zip(files, outputs, strict=True)]
        threshold = 0.0
    for name, found in product(("hota" if tracks else "ap", *metrics), outputs):
        if missing := metric_named(name).lacks(data) or metric_named(name).lacks_labels(data, found.flat):
            raise InputError(f'The metric "{name}" needs {missing}, and the images to score have none.')
    matches = [match(data, found) for found in outputs]
    scores = [
        _track_scores(data, matched, metrics) if tracks else _scores(data, found, matched, metrics, threshold)
        for found, matched in zip(outputs, matches, strict=True)
    ]
    problems = [problem for problem in whole.problems if problem.kind not in _HARMLESS] + list(aligned.problems)
    problems = [problem for problem in problems if not (tracks and problem.kind in _HARMLESS_TO_TRACKS)]
    result = scores[0] | {"images": len(data), "objects": int(matches[0].objects("coco").sum())}
    if baseline is not None:
        result |= {"baseline": scores[1], "differences": _differences(matches, data.group_ids, metrics, threshold)}
    return result | {"problems": [asdict(problem) for problem in problems]}


def _as_file(output: Output, truth: Dataset, split: str | None) -> DetectionFile:
    if isinstance(output, str | Path):
        return read_detections(output)
    if isinstance(output, Detections) or not all(isinstance(image, Detections) for image in output):
        raise InputError(
            "Give detections as a path, or as a list with one Detections(boxes, scores, labels) per image."
        )
    found = output if isinstance(output, DetectionSet) else DetectionSet.stack(output)
    images = tuple(image for image in truth.images if split in (None, image.split))
    if images and len(found) != len(images):
        raise InputError(f"There are {len(images)} images to score, but detections for {len(found)}. Give one each.")
    labels = found.flat.labels
    if np.any((labels < 0) | (labels >= len(truth.classes))):
        raise InputError(f"The detections' labels must index the truth's {len(truth.classes)} classes, from 0.")
    return DetectionFile(Path("detections"), "coco", images, truth.classes, found, "name", True, False, ())


def _by_id(data: Dataset) -> Array:
    """pycocotools breaks ties of score by the images' ids, not by their place in the file."""
    ids = [image.id for image in data.images]
    numbered = all(isinstance(one, int) for one in ids) and len(set(ids)) == len(ids)
    return np.argsort(np.array(ids), kind="stable") if numbered else np.arange(len(ids))


def _as_tracks(file: DetectionFile, found: DetectionSet, threshold: float | None) -> DetectionSet:
    if len(found.flat) and "track" not in found.flat.extras:
        raise InputError(f"{file.path}: its boxes have no track ids. Make tracks of them with `ablate track`.")
    return as_tracked(found if threshold is None else found.where(found.flat.scores >= np.float32(threshold)))


def _track_scores(data: Dataset, matches: Matches, metrics: Sequence[str]) -> dict[str, Any]:
    clips, names = clips_of(data), dict.fromkeys([*TRACK_METRICS, "count_mae", *metrics])

    def figures(weights: Array) -> dict[str, Any]:
        values = {name: float(matches.resampled(name, weights, 0.0)[0]) for name in names}
        counts = {name: int(count[0]) for name, count in matches.tracks.counts(weights).items()}
        return {name: value for name, value in values.items() if not math.isnan(value)} | counts

    sequences = [
        {"first_image": data.images[clip.images[0]].name, "images": len(clip.images)}
        | figures(np.isin(np.arange(len(data)), clip.images)[None])
        for clip in clips
    ]
    return figures(matches.once) | {"count_bias": matches.count_bias(0.0), "sequences": sequences}


def _scores(
    data: Dataset, found: DetectionSet, matches: Matches, metrics: Sequence[str], threshold: float | None
) -> dict[str, Any]:
    thresholds = {name: best if threshold is None else threshold for name, best in matches.thresholds().items()}
    by_class = {name: matches.by_class(name, matches.once)[0].tolist() for name in ("ap", "ap50", "ar", "mmr")}
    (objects,) = matches.ranked("coco").truths(matches.once)
    return matches.summary(dict.fromkeys([*matches.metrics, *metrics]), thresholds) | {
        "count_bias": matches.count_bias(thresholds["count_mae"]),
        "thresholds": thresholds,
        "errors": {kind: int(count.sum()) for kind, count in error_counts(data, found, thresholds["f1"]).items()},
        "classes": [
            {"id": category.id, "name": category.name, "objects": int(objects[label])}
            | {name: values[label] for name, values in by_class.items()}
            for label, category in enumerate(data.classes)
            if objects[label]
        ],
        "detections": len(found.flat),
    }


def _differences(
    matches: Sequence[Matches], group_ids: Array, metrics: Sequence[str], threshold: float | None
) -> dict[str, Any]:
    weights = group_draws(group_ids)
    estimates = {}
    for name in metrics:
        fixed = threshold if metric_named(name).has_threshold else None
        first, second = (one.resampled(name, one.once, fixed)[0] for one in matches)
        if math.isnan(first):
            raise InputError(f'The metric "{name}" is undefined: the images to score hold no such object.')
        draws = np.subtract(*(one.resampled(name, weights, fixed) for one in matches))
        estimates[name] = Estimate(float(first - second), Noise.of_draws(draws, group_ids))
    differences = {}
    for (name, estimate), p_value in zip(
        estimates.items(), holm([one.p_value for one in estimates.values()]), strict=True
    ):
        gain = (estimate.value > 0) == metric_named(name).higher_is_better
        known = bool(estimate.images.freedom)  # one group of images gives no interval
        differences[name] = {
            "delta": estimate.value,
            "low": estimate.low if known else None,
            "high": estimate.high if known else None,
            "verdict": "unclear" if p_value > ALPHA else "better" if gain else "worse",
        }
    return differences
