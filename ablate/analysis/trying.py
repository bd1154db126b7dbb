"""Candidates and their fusions, and what each scores on a set of images."""

import math
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import TypeVar

import numpy as np

from ..boxes.calibration import Curve, calibrate
from ..boxes.detections import Array, DetectionSet
from ..boxes.fusion import fuse_all
from ..data.dataset import Dataset
from ..inference.suppress import suppress_all
from ..metrics.catalog import metric_named
from ..metrics.matches import Matches, match
from ..recipe import Suppress
from .calibration import fit_curve

A = TypeVar("A")
B = TypeVar("B")

SAMPLED_OBJECTS = 12_000
BOXES_PER_OBJECT = 3
MAX_THREADS = 8  # each holds a fusion of the whole split


@dataclass(frozen=True)
class Candidate:
    """A trial, or a variant of one."""

    network: str  # the same for candidates that differ only in suppression; at most one of those is a member
    training: str
    boxes: Callable[[str], DetectionSet]  # of a split
    suppress: Suppress | None = None  # what is still to be done to `boxes`
    matches: Callable[[], Matches] | None = None  # on val. Only a trial has them stored
    overlap: float = 0  # the greatest IoU that its suppression leaves between two boxes
    latency_ms: float | None = None

    def suppressed(self, boxes: DetectionSet) -> DetectionSet:
        return suppress_all(boxes, self.suppress) if self.suppress else boxes

    def detections(self, split: str) -> DetectionSet:
        return self.suppressed(self.boxes(split))


@dataclass(frozen=True)
class Blend:
    """Candidates by index, to be fused. One member alone is not fused."""

    members: tuple[int, ...]
    weights: tuple[float, ...] = (1,)
    iou: float | None = None
    calibrated: bool = False


def fused(
    members: Sequence[DetectionSet], weights: Sequence[float], iou: float | None, curves: Sequence[Curve] | None
) -> DetectionSet:
    if iou is None:
        return members[0]
    if curves:
        members = [replace(each, flat=calibrate(each.flat, curve)) for each, curve in zip(members, curves, strict=True)]
    return fuse_all(members, weights, iou)


def in_threads(function: Callable[[A], B], items: Iterable[A]) -> list[B]:
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREADS)) as threads:  # the kernels release the GIL
        return list(threads.map(function, items))


class Bench:
    """Scores blends on `data`, which is val. `views` [views, images] says which images each view counts."""

    def __init__(self, candidates: Sequence[Candidate], data: Dataset, metric: str, views: Array) -> None:
        self.candidates, self.data, self.metric, self.views = candidates, data, metric, views
        self.sign = 1 if metric_named(metric).higher_is_better else -1
        self._merits: dict[Blend, Array] = {}
        self.member = cache(self._boxes)
        self._box_matches = cache(lambda member: match(self.data, self.member(member), "ap"))
        self.curve = cache(lambda member, view: fit_curve(self._box_matches(member), self.views[view]))

    def best(self, blends: Iterable[Blend], view: int) -> Blend:
        return self.ranked(blends, view)[0]

    def ranked(self, blends: Iterable[Blend], view: int) -> list[Blend]:
        """Best first. Of equals, the earlier."""
        blends = list(blends)
        if new := [blend for blend in dict.fromkeys(blends) if blend not in self._merits]:
            self._merits |= zip(new, in_threads(self._merits_of, new), strict=True)
        return sorted(blends, key=lambda blend: -self._merits[blend][view])

    def merit(self, blend: Blend, view: int) -> float:
        return float(self._merits[self.best([blend], view)][view])

    def curves(self, blend: Blend, view: int) -> list[Curve] | None:
        return [self.curve(member, view) for member in blend.members] if blend.calibrated else None

    def detections(self, blend: Blend, view: int = 0) -> DetectionSet:
        """Calibration is fitted on the view's own images."""
        return fused([self.member(each) for each in blend.members], blend.weights, blend.iou, self.curves(blend, view))

    def needs_calibration(self, members: Iterable[int]) -> bool:
        """Fusion averages scores from 0 to 1."""
        scores = [self.member(member).flat.scores for member in members]
        return any(each.min(initial=0) < 0 or each.max(initial=0) > 1 for each in scores)

    def _merits_of(self, blend: Blend) -> Array:
        """[views] the metric, signed so that more is better. All views share the curves of the first."""
        if blend.iou is None:
            matches = self._matches(blend.members[0])
        else:
            matches = match(self.data, self.detections(blend), self.metric)
        return np.nan_to_num(self.sign * matches.resampled(self.metric, self.views), nan=-np.inf)

    def _matches(self, member: int) -> Matches:
        stored = self.candidates[member].matches
        return stored() if stored else match(self.data, self._boxes(member), self.metric)

    def _boxes(self, member: int) -> DetectionSet:
        return self.candidates[member].detections("val")


class QuickBench(Bench):
    """On a sample of val, and without the weakest boxes: they are most of the work, and decide no choice."""

    def __init__(self, whole: Bench) -> None:
        share = SAMPLED_OBJECTS / max(len(whole.data.objects.flat), 1)
        order = np.random.default_rng(0).permutation(len(whole.data))
        self._sample = np.sort(order[: math.ceil(share * len(order))])
        super().__init__(whole.candidates, whole.data.take(self._sample), whole.metric, whole.views[:, self._sample])
        self._firsts = {candidate.network: candidate for candidate in reversed(self.candidates)}
        self._floors = cache(self._floors_of)
        self._strong = lru_cache(2 * MAX_THREADS)(self._strong_boxes)  # a network's suppressions come in a row

    def _matches(self, member: int) -> Matches:
        return match(self.data, self._boxes(member), self.metric)

    def _boxes(self, member: int) -> DetectionSet:
        candidate = self.candidates[member]
        return candidate.suppressed(self._strong(candidate.network, candidate.boxes))

    def _strong_boxes(self, network: str, boxes: Callable[[str], DetectionSet]) -> DetectionSet:
        found = boxes("val").take(self._sample)
        return found.where(found.flat.scores >= self._floors(network)[found.flat.labels])

    def _floors_of(self, network: str) -> Array:
        """[classes] the scores down to which the network gives `BOXES_PER_OBJECT` final boxes for each object."""
        first, classes = self._firsts[network], len(self.data.classes)
        found = first.suppressed(first.boxes("val").take(self._sample)).flat
        order = np.lexsort((-found.scores, found.labels))
        starts = np.searchsorted(found.labels[order], np.arange(classes + 1))
        last = starts[:-1] + BOXES_PER_OBJECT * np.bincount(self.data.objects.flat.labels, minlength=classes)
        return np.append(found.scores[order], -np.inf)[np.where(last < starts[1:], last, -1)]
