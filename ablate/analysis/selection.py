"""Chooses the best trial and the ensemble on val, and scores both on images that played no part in the choice."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from ..boxes.detections import Array, DetectionSet
from ..data.dataset import Dataset
from ..metrics.catalog import METRICS
from ..metrics.matches import Matches, match
from ..study.shipping_settings import Ensemble
from .held_out import HeldOut
from .overhead import Overhead
from .trying import Bench, Blend, Candidate, QuickBench, fused, in_threads

FOLDS = 5
POOL_SIZE = 8  # the best trials' networks, among which members are sought, with their augmentations
SHORTLIST = 3  # of the newcomers, those that did best in one round are tried in the next
MEMBER_COST = 0.002  # the share of the metric that a member must add, as it costs time on every image
PATIENCE = 2  # rounds with no gain that end the growth
FUSION_IOUS = (0.7, 0.5, 0.6, 0.8)  # members are chosen at the first
_THRESHOLDED = [name for name, metric in METRICS.items() if metric.has_threshold]


class Selector:
    """Every choice is made once on all of val (view 0), and once without each fold (views 1 and up)."""

    def __init__(
        self,
        candidates: Sequence[Candidate],
        scored: dict[str, Dataset],
        metric: str,
        settings: Ensemble | None = None,
        latency_limit: float | None = None,
    ) -> None:
        self.candidates, self.scored, self.metric = candidates, scored, metric
        self.settings, self.limit = settings or Ensemble(), latency_limit or math.inf
        val = scored["val"]
        fold_of_image = _folds(val.group_ids)
        folds = fold_of_image.max() + 1
        self.views = (fold_of_image != np.arange(-1, folds if folds > 1 else 0)[:, None]).astype(np.int32)
        self.whole = Bench(candidates, val, metric, self.views)
        self.quick = QuickBench(self.whole)
        self._overhead = Overhead(candidates, len(val))
        self._of_network: dict[str, list[int]] = defaultdict(list)
        for index, candidate in enumerate(candidates):
            self._of_network[candidate.network].append(index)
        self._ious = FUSION_IOUS if self.settings.iou is None else (self.settings.iou,)
        self._trials = cache(self._rank_trials)

    def best_trial(self, view: int) -> Blend:
        return Blend((self._trials(view)[0],))

    def best_single(self, view: int) -> Blend:
        """One model, with the choice of suppression and resolution that an ensemble's members have."""
        tuned = self._pool(view, self.limit, for_fusion=False)[:1]
        return self.whole.best([self.best_trial(view), *_singles(tuned)], view)

    def best_blend(self, view: int) -> Blend:
        """On val, never worse than the best single model."""
        # Under a latency limit, the best model may leave no room for a second, where two lesser ones would fit.
        pools = dict.fromkeys(self._pool(view, each, for_fusion=True) for each in (self.limit, self.limit / 2))
        grown = [blend for pool in pools if (blend := self._grow(pool, view))]
        fusions = [self.best_fusion(blend.members, blend.weights, view) for blend in grown]
        # Of a fold's choice no figure on val is quoted, so the quick bench will do.
        return (self.quick if view else self.whole).best([self.best_single(view), *fusions], view)

    def best_fusion(self, members: tuple[int, ...], weights: tuple[float, ...], view: int) -> Blend:
        """These members at their best IoU, and calibrated if that helps."""
        needed = self.whole.needs_calibration(members)
        blend = self.quick.best(
            (Blend(members, weights, iou, needed or self.settings.calibrate) for iou in self._ious), view
        )
        return blend if needed else self.quick.best([replace(blend, calibrated=False), blend], view)

    def latency_ms(self, members: Sequence[int]) -> float | None:
        latencies = [self.candidates[member].latency_ms for member in members]
        return None if None in latencies else sum(filter(None, latencies)) + self._overhead.ms(frozenset(members))

    def fits(self, members: Sequence[int], limit: float) -> bool:
        return limit == math.inf or (self.latency_ms(members) or math.inf) <= limit

    def matches(self, blend: Blend) -> Matches:
        """On val."""
        stored = self.candidates[blend.members[0]].matches
        return stored() if stored and blend.iou is None else match(self.scored["val"], self.whole.detections(blend))

    def on_test(self, blend: Blend, thresholds: dict[str, float]) -> HeldOut:
        members = [self.candidates[member].detections("test") for member in blend.members]
        found = fused(members, blend.weights, blend.iou, self.whole.curves(blend, 0))
        return HeldOut.of(self.scored["test"], [(None, found, thresholds)], self.metric)

    def cross_fitted(self, choose: Callable[[int], Blend]) -> HeldOut | None:
        """Each fold of val is detected by what the other folds chose. None where val is one group."""

        def run(blend: Blend, view: int) -> tuple[DetectionSet, Matches]:
            found = self.whole.detections(blend, view)
            is_trial = blend.iou is None and self.candidates[blend.members[0]].matches
            return found, self.matches(blend) if is_trial else match(self.scored["val"], found, _THRESHOLDED)

        asked = {view: (blend := choose(view), view * blend.calibrated) for view in range(1, len(self.views))}
        distinct = list(dict.fromkeys(asked.values()))
        runs = dict(zip(distinct, in_threads(lambda pair: run(*pair), distinct), strict=True))
        parts = [
            (self.views[at] == 0, runs[key][0], runs[key][1].thresholds(self.views[at])) for at, key in asked.items()
        ]
        return HeldOut.of(self.scored["val"], parts, self.metric) if parts else None

    def _rank_trials(self, view: int) -> list[int]:
        trials = _singles(index for index, candidate in enumerate(self.candidates) if candidate.matches)
        return [blend.members[0] for blend in self.whole.ranked(trials, view)]

    def _pool(self, view: int, limit: float, *, for_fusion: bool) -> tuple[int, ...]:
        """The best networks within `limit`, each at its best suppression; best first."""
        trials = [self.candidates[index] for index in self._trials(view)]
        # Other trainings have augmentations only because they did well on the images that this view must not see.
        augmented = list(dict.fromkeys(trial.training for trial in trials))[: self.settings.augment]
        tried = dict.fromkeys(self.candidates[i].network for i in self._trials(view) if self.fits([i], limit))
        networks = list(tried)[:POOL_SIZE] + [
            network
            for network, indices in self._of_network.items()
            if self.candidates[indices[0]].training in augmented
            and not any(self.candidates[index].matches for index in indices)
        ]
        options = [index for network in networks for index in self._of_network[network] if self.fits([index], limit)]
        ranked = [blend.members[0] for blend in self.quick.ranked(_singles(options), view)]
        best: dict[str, int] = {}
        # A member's own boxes must not fuse with each other: the weak ones would pull down the scores of the strong.
        for index in sorted(ranked, key=lambda index: for_fusion and self.candidates[index].overlap >= self._ious[0]):
            best.setdefault(self.candidates[index].network, index)
        return tuple(sorted(best.values(), key=ranked.index))

    def _grow(self, pool: tuple[int, ...], view: int) -> Blend | None:
        """Greedy selection with replacement (Caruana et al. 2004): a member's weight is how often it was picked."""
        most, iou = self.settings.max_members, self._ious[0]
        calibrated = self.settings.calibrate or self.quick.needs_calibration(pool)

        def blend_of(picks: list[int]) -> Blend:
            members, counts = zip(*sorted(Counter(picks).items()), strict=True)
            return Blend(members, tuple(count // math.gcd(*counts) for count in counts), iou, calibrated)

        def worth(blend: Blend) -> float:
            merit = self.quick.merit(blend, view)
            return merit - MEMBER_COST * abs(merit) * len(blend.members)

        picks, waiting = list(pool[:1]), list(pool[1:])
        path: list[Blend] = []
        while len(picks) < 2 * most:
            members = list(dict.fromkeys(picks))
            room = [new for new in waiting if len(members) < most and self.fits([*members, new], self.limit)]
            options = {blend_of([*picks, new]): new for new in (room[:SHORTLIST] + members if path else room)}
            if not options:
                break
            ranked = self.quick.ranked(options, view)
            path.append(ranked[0])
            picks.append(options[ranked[0]])
            waiting = [new for new in dict.fromkeys([*map(options.__getitem__, ranked), *waiting]) if new not in picks]
            if max(path, key=worth) not in path[-PATIENCE:]:
                break
        return max(path, key=worth, default=None)


def _singles(indices: Iterable[int]) -> list[Blend]:
    return [Blend((index,)) for index in indices]


def _folds(group_ids: Array) -> Array:
    """[images] whole groups to folds, largest first, each to the fold that is emptiest."""
    sizes = np.bincount(group_ids)
    filled, fold_of_group = np.zeros(min(FOLDS, len(sizes)), int), np.zeros(len(sizes), int)
    for group in np.argsort(-sizes, kind="stable"):
        fold_of_group[group] = filled.argmin()
        filled[fold_of_group[group]] += sizes[group]
    return fold_of_group[group_ids]
