"""The promotion gate: challenger against champion, on the same held-out images. docs/retraining.md gives the rules."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from ..boxes.detections import Array, DetectionSet
from ..data.dataset import Dataset
from ..data.groups import members
from ..metrics.catalog import metric_named
from ..metrics.matches import match
from .intervals import ALPHA, Estimate, Noise, whole_and_draws

MIN_IMAGES = 5  # with objects; a camera with fewer is unchecked
MIN_GROUPS = 8  # with fewer, as from one fixed camera, an interval over groups could show nothing: images are drawn
FRACTION_MARGIN = 0.02
COUNT_MARGIN = 0.5  # objects per image

Contestant = tuple[DetectionSet, float | None]  # with a score threshold, where the metric needs one
Verdict = Literal["better", "held", "unclear", "worse", "unchecked"]


@dataclass(frozen=True)
class Rules:
    metric: str
    margin: float | None = None
    max_latency_ms: float | None = None
    candidates: int = 1  # trainings that the challenger was chosen from, on these images

    @property
    def allowed_drop(self) -> float:
        usual = FRACTION_MARGIN if metric_named(self.metric).is_fraction else COUNT_MARGIN
        return usual if self.margin is None else self.margin


@dataclass(frozen=True)
class Comparison:
    """The figures are None where the images give none. `delta` is the challenger's minus the champion's."""

    name: str
    images: int
    verdict: Verdict = "unchecked"
    champion: float | None = None
    challenger: float | None = None
    delta: float | None = None
    low: float | None = None
    high: float | None = None
    drawn: Literal["groups", "images"] | None = None

    @property
    def change(self) -> str:
        return f"{self.champion:.3f} to {self.challenger:.3f} ({self.delta:+.3f}, {self.low:+.3f} to {self.high:+.3f})"


@dataclass(frozen=True)
class Ruling:
    promote: bool
    reason: str
    overall: Comparison
    cameras: list[Comparison]
    earlier: Comparison | None  # on the champion's own held-out images, unless they are just one camera's


def judge(
    data: Dataset,
    champion: DetectionSet,
    challenger: DetectionSet,
    rules: Rules,
    *,
    latency_ms: float | None = None,
    earlier: Array | None = None,
    known_classes: Array | None = None,
    trained_cameras: Collection[str] = (),
) -> Ruling:
    """`earlier` [images] marks what the champion itself held out, and `known_classes` [classes] what it detects."""
    # Both thresholds are fitted here. The challenger's own was fitted on these images, and the champion's was not.
    has_threshold = metric_named(rules.metric).has_threshold and len(data)
    pair = [
        (found, match(data, found, rules.metric).thresholds()[rules.metric] if has_threshold else None)
        for found in (champion, challenger)
    ]
    measured = _measure("overall", data, np.arange(len(data)), pair, rules.metric)
    overall = _judged(*measured, ALPHA / rules.candidates, rules)

    # A new class is a sure gain, which must not hide a loss on the old ones.
    familiar = data if known_classes is None else replace(data, labelled=data.labelled & known_classes)
    by_camera = {name: list[int]() for name in trained_cameras} | members(
        image.camera or "all" for image in data.images
    )
    parts = [(name, np.array(own, np.int64)) for name, own in sorted(by_camera.items())]
    # Together they show a loss that each small camera hides, or that a camera's new images outweigh.
    if earlier is not None and earlier.any() and np.flatnonzero(earlier).tolist() not in by_camera.values():
        parts.append(("earlier images", np.flatnonzero(earlier)))
    each = [_measure(name, familiar, own, pair, rules.metric) for name, own in parts]
    checked = sum(estimate is not None for _, estimate in each)
    rows = [_judged(row, estimate, ALPHA / max(checked, 1), rules) for row, estimate in each]
    cameras, before = rows[: len(by_camera)], next(iter(rows[len(by_camera) :]), None)

    subjects = {f"camera {row.name}": row for row in cameras}
    subjects |= {"the champion's own held-out images": before} if before else {}
    objections = _objections(overall, subjects, rules, latency_ms)
    reason = objections or [f"Better overall: {rules.metric} goes from {overall.change}. No camera is clearly worse."]
    doubts = {
        "unclear": "Lower by more than the margin, but within noise",
        "unchecked": "Unchecked, for too few images",
    }
    for verdict, doubt in doubts.items():
        if names := [row.name for row in cameras if row.verdict == verdict]:
            reason = [*reason, f"{doubt}: {', '.join(names)}."]
    return Ruling(not objections, " ".join(reason), overall, cameras, before)


def _objections(
    overall: Comparison, subjects: Mapping[str, Comparison], rules: Rules, latency_ms: float | None
) -> list[str]:
    found = [
        f"Worse on {subject}: {rules.metric} goes from {row.change}, and the margin is {rules.allowed_drop:g}."
        for subject, row in subjects.items()
        if row.verdict == "worse"
    ]
    if overall.verdict == "unchecked":
        found.append(f"Fewer than {MIN_IMAGES} images with objects are held out from both models. Label more.")
    elif overall.verdict != "better":
        found.append(f"Not clearly better overall: {rules.metric} goes from {overall.change}.")
    if (limit := rules.max_latency_ms) is not None and (latency_ms is None or latency_ms > limit):
        taken = "Its latency is unknown" if latency_ms is None else f"It takes {latency_ms:.1f} ms an image"
        found.append(f"{taken}, and the latency limit is {limit:g} ms.")
    return found


def _measure(
    name: str, data: Dataset, images: Array, pair: list[Contestant], metric: str
) -> tuple[Comparison, Estimate | None]:
    row, own = Comparison(name, len(images)), data.take(images)
    objects = own.objects
    showing = np.unique(objects.image_of_row[own.labelled[objects.image_of_row, objects.flat.labels]])
    if len(showing) < MIN_IMAGES:
        return row, None
    by_group = len(np.unique(own.group_ids[showing])) >= MIN_GROUPS
    units = own.group_ids if by_group else np.arange(len(own))
    weights = whole_and_draws(units)
    old, new = (
        match(own, found.take(images), metric).resampled(metric, weights, threshold) for found, threshold in pair
    )
    delta = float(new[0] - old[0])
    if not np.isfinite(delta):  # the metric is of one class or size, which this camera does not show
        return row, None
    row = replace(row, champion=float(old[0]), challenger=float(new[0]), drawn="groups" if by_group else "images")
    return row, Estimate(delta, Noise.of_draws((new - old)[1:], units))


def _judged(row: Comparison, estimate: Estimate | None, alpha: float, rules: Rules) -> Comparison:
    if estimate is None:
        return row
    delta, noise = estimate.value, estimate.margin(alpha)
    gain = delta if metric_named(rules.metric).higher_is_better else -delta
    verdict: Verdict = "better" if gain > noise else "held"
    if -gain > rules.allowed_drop:
        verdict = "worse" if -gain > noise else "unclear"
    return replace(row, verdict=verdict, delta=delta, low=delta - noise, high=delta + noise)
