"""Candidates and their fusions, and what each scores on a set of images."""

import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, lru_cache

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

MAX_THREADS = 8  # each holds a fusion of the whole split


@dataclass(frozen=True)
class Candidate:
    """A trial, or a variant of one."""

    network: str  # the same for candidates that differ only in suppression; at most one of those is a member
    training: str
    boxes: Callable[[str], DetectionSet]  # of a split
    suppress: Suppress | None = None  # what is still to be done to `boxes`
    matches: Callable[[], Matches] | None = None  # on val. Only a trial has them stored
    is_soft: bool = False  # its suppression leaves weak copies of each box
    latency_ms: float | None = None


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


def boxes_of(candidate: Candidate, found: DetectionSet) -> DetectionSet:
    return suppress_all(found, candidate.suppress) if candidate.suppress else found


class Bench:
    """Scores blends on val, or on its images `sample`. `views` [views, images] says which images each view counts."""

    def __init__(
        self, candidates: Sequence[Candidate], val: Dataset, metric: str, views: Array, sample: Array | None = None
    ) -> None:
        self.candidates, self.metric, self.sample = candidates, metric, sample
        self.data, self.views = (val, views) if sample is None else (val.take(sample), views[:, sample])
        self.sign = 1 if metric_named(metric).higher_is_better else -1
        self._merits: dict[Blend, Array] = {}
        self._read = lru_cache(MAX_THREADS)(self._read_boxes)  # the suppressions of one network come in a row
        self.member = cache(self._boxes)
        self._box_matches = cache(lambda member: match(self.data, self.member(member), "ap"))
        self.curve = cache(lambda member, view: fit_curve(self._box_matches(member), self.views[view]))
        self._calibrated = cache(self._calibrate)

    def best(self, blends: Iterable[Blend], view: int) -> Blend:
        return self.ranked(blends, view)[0]

    def ranked(self, blends: Iterable[Blend], view: int) -> list[Blend]:
        """Best first. Of equals, the earlier."""
        blends = list(blends)
        if new := [blend for blend in dict.fromkeys(blends) if blend not in self._merits]:
            with ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREADS)) as threads:  # the kernels release the GIL
                self._merits |= zip(new, threads.map(self._score, new), strict=True)
        return sorted(blends, key=lambda blend: -self._merits[blend][view])

    def merit(self, blend: Blend, view: int) -> float:
        return float(self._merits[self.best([blend], view)][view])

    def curves(self, blend: Blend, view: int) -> list[Curve] | None:
        return [self.curve(member, view) for member in blend.members] if blend.calibrated else None

    def needs_calibration(self, members: Iterable[int]) -> bool:
        """Fusion averages scores from 0 to 1."""
        scores = [self.member(member).flat.scores for member in members]
        return any(each.min(initial=0) < 0 or each.max(initial=0) > 1 for each in scores)

    def _score(self, blend: Blend) -> Array:
        """[views] the metric, signed so that more is better. All views share the curves of the first."""
        stored = self.candidates[blend.members[0]].matches
        if blend.iou is not None:
            members = [(self._calibrated if blend.calibrated else self.member)(member) for member in blend.members]
            matches = match(self.data, fuse_all(members, blend.weights, blend.iou), self.metric)
        elif stored and self.sample is None:
            matches = stored()
        else:
            matches = match(self.data, self._boxes(blend.members[0]), self.metric)
        return np.nan_to_num(self.sign * matches.resampled(self.metric, self.views), nan=-np.inf)

    def _read_boxes(self, boxes: Callable[[str], DetectionSet]) -> DetectionSet:
        return boxes("val") if self.sample is None else boxes("val").take(self.sample)

    def _boxes(self, member: int) -> DetectionSet:
        return boxes_of(self.candidates[member], self._read(self.candidates[member].boxes))

    def _calibrate(self, member: int) -> DetectionSet:
        found = self.member(member)
        return replace(found, flat=calibrate(found.flat, self.curve(member, 0)))
