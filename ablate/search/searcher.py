"""Optuna's TPE and ASHA over a space's training factors. It holds no state that cannot be told to it again."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import optuna
from optuna.trial import TrialState

from ..study.factors import Factor
from .space import Point, build_point, every_point, size, tidy, value_at

RANDOM_START = 6  # proposals before TPE has enough to learn from
REDUCTION = 3  # ASHA lets a third go on at each rung
RUNGS = 2  # at a ninth and a third of the epochs
REPEATS = 8  # of known points, after which a new one is drawn at random
LISTED_POINTS = 100_000


class Searcher:
    """Scores are signed, so that more is better. With `costs` there is a second objective, to be kept low."""

    def __init__(
        self, factors: Sequence[Factor], seed: int, epochs: int, *, stop_early: bool, costs: bool = False
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._factors, self._stop_early = factors, stop_early and not costs
        self._random = np.random.default_rng(seed)
        first_rung = max(1, round(epochs / REDUCTION**RUNGS))
        self._last_rung = first_rung * REDUCTION ** (RUNGS - 1)  # a later stop would save little
        self._study = optuna.create_study(
            directions=["maximize", "minimize"] if costs else ["maximize"],
            sampler=optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_START),
            pruner=optuna.pruners.SuccessiveHalvingPruner(first_rung, REDUCTION),
        )
        self._trials: dict[str, optuna.Trial] = {}

    def propose(self) -> Point | None:
        """A point not seen before, or None when a finite space is used up."""
        for _ in range(REPEATS):
            trial = self._study.ask()
            point = self._point_of(trial)
            if not self.knows(point):
                self._trials[_name(point)] = trial
                return point
            self._study.tell(trial, state=TrialState.FAIL)  # which TPE ignores
        if size(self._factors) <= LISTED_POINTS:
            points = list(every_point(self._factors, {}))
        else:
            points = [build_point(self._factors, lambda f: value_at(f, self._random.random())) for _ in range(100)]
        if not (unseen := [point for point in points if not self.knows(point)]):
            return None
        self.adopt(point := unseen[self._random.integers(len(unseen))])
        return point

    def knows(self, point: Point) -> bool:
        return _name(point) in self._trials

    def adopt(self, point: Point) -> None:
        """Takes on a point that was chosen elsewhere, or earlier."""
        self._study.enqueue_trial({f.name: _encoded(f, point[f.name]) for f in self._factors if f.name in point})
        self._trials[_name(point)] = trial = self._study.ask()
        self._point_of(trial)

    def should_stop(self, point: Point, epoch: int, score: float) -> bool:
        if not self._stop_early or epoch > self._last_rung:
            return False
        trial = self._trials[_name(point)]
        trial.report(score, epoch)
        return trial.should_prune()

    def finish(self, point: Point, *objectives: float) -> None:
        self._study.tell(self._trials[_name(point)], objectives)

    def abandon(self, point: Point) -> None:
        """For a point that was stopped, diverged or cannot run. TPE ranks it by how far it got, below any finished."""
        self._study.tell(self._trials[_name(point)], state=TrialState.PRUNED)

    def _point_of(self, trial: optuna.Trial) -> Point:
        def choose(factor: Factor) -> Any:
            name, span = factor.name, factor.span
            if span is None:
                return factor.levels[trial.suggest_categorical(name, list(range(len(factor.levels))))].name
            if span.is_whole:
                return trial.suggest_int(name, int(span.low), int(span.high), step=int(span.step or 1), log=span.log)
            return tidy(factor, float(trial.suggest_float(name, span.low, span.high, step=span.step, log=span.log)))

        return build_point(self._factors, choose)


def _encoded(factor: Factor, value: Any) -> Any:
    return value if factor.span else [level.name for level in factor.levels].index(value)


def _name(point: Point) -> str:
    return json.dumps(point, sort_keys=True)
