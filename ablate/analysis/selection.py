"""Chooses the best trial and the ensemble on val, and scores both on images that played no part in the choice."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from math import gcd

import numpy as np

from ..boxes.detections import Array, DetectionSet
from ..boxes.fusion import fuse_all
from ..data.dataset import Dataset
from ..metrics.catalog import metric_named
from ..metrics.matches import Matches, match
from .held_out import HeldOut

FOLDS = 5
POOL_SIZE = 8  # the best candidates, among which members are sought
FUSION_IOUS = (0.65, 0.55, 0.75)  # members are chosen at the first; crowds want more than the customary 0.55


@dataclass(frozen=True)
class Candidate:
    network: str  # the same for candidates that differ only in suppression; at most one of those is a member
    suppression: str
    matches: Callable[[], Matches]  # on val
    detections: Callable[[str], DetectionSet]  # of a split


@dataclass(frozen=True)
class Blend:
    """Candidates by index, to be fused. One member alone is not fused."""

    members: tuple[int, ...]
    weights: tuple[float, ...] = (1,)
    iou: float | None = None


class Selector:
    """Every choice is made once on all of val (view 0), and once without each fold (views 1 and up)."""

    def __init__(self, candidates: Sequence[Candidate], scored: dict[str, Dataset], metric: str) -> None:
        self.candidates, self.scored, self.metric = candidates, scored, metric
        self.sign = 1 if metric_named(metric).higher_is_better else -1
        self.fold_of_image = _folds(scored["val"].group_ids)
        folds = self.fold_of_image.max() + 1
        held_back = np.arange(-1, folds if folds > 1 else 0)
        self.views = (self.fold_of_image != held_back[:, None]).astype(np.int32)  # [views, images]
        self._member_detections = cache(lambda member, split: candidates[member].detections(split))
        self._merits = cache(self._merits_of)
        self._singles = np.array([self._merits(Blend((index,))) for index in range(len(candidates))])

    def best_single(self, view: int) -> Blend:
        return Blend((int(self._singles[:, view].argmax()),))

    def best_blend(self, view: int, max_members: int, iou: float | None) -> Blend:
        """Never worse than the best single candidate, on the images that it was chosen on."""
        grown = [self._grow(pool, view, max_members, iou or FUSION_IOUS[0]) for pool in self._pools(view)]
        fused = [self.best_fusion(blend.members, blend.weights, iou, view) for blend in grown if blend.iou is not None]
        return max([self.best_single(view), *fused], key=lambda blend: self._merits(blend)[view])

    def best_fusion(self, members: tuple[int, ...], weights: tuple[float, ...], iou: float | None, view: int) -> Blend:
        blends = [Blend(members, weights, each) for each in (FUSION_IOUS if iou is None else (iou,))]
        return max(blends, key=lambda blend: self._merits(blend)[view])

    def detections(self, blend: Blend, split: str) -> DetectionSet:
        members = [self._member_detections(member, split) for member in blend.members]
        return members[0] if blend.iou is None else fuse_all(members, blend.weights, blend.iou)

    def matches(self, blend: Blend) -> Matches:
        """On val."""
        if blend.iou is None:
            return self.candidates[blend.members[0]].matches()
        return match(self.scored["val"], self.detections(blend, "val"))

    def on_test(self, blend: Blend) -> HeldOut:
        part = (None, self.detections(blend, "test"), self.matches(blend).thresholds())
        return HeldOut.of(self.scored["test"], [part], self.metric)

    def cross_fitted(self, choose: Callable[[int], Blend]) -> HeldOut | None:
        """Each fold of val is detected by what the other folds chose. None where val is one group."""
        detections, matches = cache(self.detections), cache(self.matches)
        parts = [
            (images == 0, detections(choose(view), "val"), matches(choose(view)).thresholds(images))
            for view, images in list(enumerate(self.views))[1:]
        ]
        return HeldOut.of(self.scored["val"], parts, self.metric) if parts else None

    def _merits_of(self, blend: Blend) -> Array:
        """[views] the metric, signed so that more is better."""
        if blend.iou is None:
            matches = self.candidates[blend.members[0]].matches()
        else:
            matches = match(self.scored["val"], self.detections(blend, "val"), metric=self.metric)
        return np.nan_to_num(self.sign * matches.resampled(self.metric, self.views), nan=-np.inf)

    def _pools(self, view: int) -> set[tuple[int, ...]]:
        """Each network at its best suppression; and at its best greedy NMS, as Soft-NMS tails dilute a fusion."""
        ranked = np.argsort(-self._singles[:, view], kind="stable").tolist()
        pools = set()
        for eligible in (ranked, [index for index in ranked if self.candidates[index].suppression == "nms"]):
            best_of_network: dict[str, int] = {}
            for index in eligible:
                best_of_network.setdefault(self.candidates[index].network, index)
            pools.add(tuple(best_of_network.values())[:POOL_SIZE])
        return pools - {()}

    def _grow(self, pool: tuple[int, ...], view: int, max_members: int, iou: float) -> Blend:
        """Greedy selection with replacement (Caruana et al. 2004): a member's weight is how often it was picked."""

        def blend_of(picks: list[int]) -> Blend:
            members, counts = zip(*sorted(Counter(picks).items()), strict=True)
            return Blend(members, tuple(count // gcd(*counts) for count in counts), iou if len(members) > 1 else None)

        picks = [pool[0]]
        path = [blend_of(picks)]
        for _ in range(2 * max_members - 1):
            options = [[*picks, index] for index in pool if 1 < len({*picks, index}) <= max_members]
            if not options:
                break
            picks = max(options, key=lambda option: self._merits(blend_of(option))[view])
            path.append(blend_of(picks))
        return max(path, key=lambda blend: self._merits(blend)[view])


def _folds(group_ids: Array) -> Array:
    """[images] whole groups to folds, largest first, each to the fold that is emptiest."""
    sizes = np.bincount(group_ids)
    filled, fold_of_group = np.zeros(min(FOLDS, len(sizes)), int), np.zeros(len(sizes), int)
    for group in np.argsort(-sizes, kind="stable"):
        fold_of_group[group] = filled.argmin()
        filled[fold_of_group[group]] += sizes[group]
    return fold_of_group[group_ids]
