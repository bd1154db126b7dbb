"""A search in progress. Its journal lists the points tried; all else is rebuilt from the store."""

import math
import time
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from ..analysis.outcomes import Outcome, read_outcome, read_outcomes
from ..errors import InputError
from ..metrics.catalog import metric_named
from ..store.keys import digest
from ..study.designs import Factorial
from ..study.factors import Factor
from ..study.plan import Plan
from ..study.trials import Training, Trial, TrialMaker, describe_levels
from .head_start import apply_findings, stored_points
from .searcher import Searcher
from .space import Point, build_point, contains, inference_points, settings_at, value_at

CONTEXTS = 12  # combinations in which a level is tried, before it is refused as unable to run
FRUITLESS_PROPOSALS = 60  # in a row, each invalid or a known training, after which the space counts as used up
STOPPED_CHECKPOINTS = 8
TOO_SLOW = -1e9  # below any score; the overshoot is taken off too, which steers towards the limit


@dataclass
class Attempt:
    point: Point
    trials: list[Trial]  # one for each setting of the inference-only factors
    charged: bool = True  # to the budget; one found in the store is free
    stopped: bool = False
    told: bool = False

    @property
    def training(self) -> Training:
        return self.trials[0].training


class Search:
    """The engine's feed of trainings. `plan.trials` grows as the search goes."""

    def __init__(self, maker: TrialMaker) -> None:
        self._maker, study = maker, maker.study
        self.settings, self._metric, self._seed = study.file.search, study.file.metric, study.file.seeds[0]
        self._sign = 1 if metric_named(self._metric).higher_is_better else -1
        self._factors, start = study.factors, None
        if self.settings.start_from:
            self._factors, start = apply_findings(study, maker.store, self.settings.start_from)
        self._trained = [factor for factor in self._factors if factor.changes_training]
        probes = [self._probe(factor, level.name) for factor in self._factors for level in factor.levels]
        points = [point for index, point in enumerate(probes) if point not in probes[:index]] or [{}]
        variants = [maker.variant(settings_at(self._factors, point)) for point in points]
        # Between them, these hold every level and both ends of every range.
        self.examples = [
            maker.trial(variant, self._seed, (index,), point)
            for index, (variant, point) in enumerate(zip(variants, points, strict=True))
        ]
        self.widths = [max(variant.recipe.train.workers for variant in variants)] * self.settings.budget
        self.plan = Plan(study, maker.store, maker.splits, Factorial((), ()), [], notes=list(maker.splits.notes))

        # Other data, base settings or goals make another search, even under the same name.
        base = {key: setting.value for key, setting in study.base.items()}
        task = digest(study.file.trainer, base, maker.splits.training_set(None, 1.0), self._metric, self._seed)
        self.journal = f"searches/{study.name}-{task}.json"
        journal = maker.store.get(self.journal) or {"attempts": [], "seconds": 0.0}
        self.stops_early = self.settings.stop_early and not self.settings.times_trials
        self._started = time.monotonic() - journal["seconds"]
        self._searcher = Searcher(
            self._trained,
            self._seed + len(journal["attempts"]),  # or a resumed search would repeat its random start
            min(variant.recipe.train.epochs for variant in variants),
            stop_early=self.stops_early,
            costs=self.settings.pareto,
        )
        self.attempts: dict[Training, Attempt] = {}
        self.confirmations: list[Trial] = []
        space = digest([[f.name, [level.name for level in f.levels], str(f.span), f.when] for f in self._trained])
        self._space, self.used_up = space, journal.get("used_up") == space
        self.round_size = math.inf
        self._checkpointed: dict[Training, int] = {}  # epochs done
        self._waiting: deque[Attempt] = deque()
        for entry in journal["attempts"]:
            self._recall(entry["point"], charged=entry["charged"], stopped_key=entry["stopped"])
        if not self.attempts:  # the space has moved away from all that the time was spent on
            self._started = time.monotonic()
        for point in stored_points(self._trained, maker.store, self._seed):
            self._recall(point, charged=False)
        if start:
            self._recall(start, charged=True)
        self.conclude_finished()

    @property
    def seconds_left(self) -> float:
        minutes = self.settings.minutes
        return max(0, 60 * minutes - (time.monotonic() - self._started)) if minutes else math.inf

    @property
    def to_propose(self) -> int:
        """How many more trainings the budget allows."""
        if self.used_up or not self.seconds_left:
            return 0
        return max(0, self.settings.budget - sum(attempt.charged for attempt in self.attempts.values()))

    @property
    def remaining(self) -> int:
        return len(self._waiting) + self.to_propose

    def next(self) -> tuple[Training, list[Trial]] | None:
        if self.round_size <= 0 or not (attempt := self._waiting.popleft() if self._waiting else self._propose()):
            return None
        self.round_size -= 1
        self.save()
        return attempt.training, attempt.trials

    def should_stop(self, training: Training, row: dict[str, float]) -> bool:
        attempt = self.attempts[training]
        if self._told_to_stop(attempt, row) and row["step"] < training.variant.recipe.train.epochs:
            attempt.stopped = True
            self.save()
        return attempt.stopped

    def finished(self, training: Training) -> None:
        if not self.settings.times_trials:  # else after the round, when latency can be measured undisturbed
            self._tell(self.attempts[training])
        if self.attempts[training].stopped:
            self._thin_checkpoints(training)

    def conclude_finished(self) -> None:
        waiting = {attempt.training for attempt in self._waiting}
        for attempt in self.attempts.values():
            if attempt.training not in waiting:
                self._tell(attempt)

    def winner(self) -> Outcome | None:
        outcomes = read_outcomes([trial for attempt in self.attempts.values() for trial in attempt.trials])
        return self._best([outcome for outcome in outcomes if self.settings.allows(outcome.latency_ms)])

    def confirm_if_ended(self) -> None:
        """Adds the winning recipe to the plan, on seeds that played no part in choosing it."""
        if self.remaining or self.confirmations or not (winner := self.winner()):
            return
        trial = winner.trial
        variant = replace(trial.training.variant, recipe=trial.recipe)
        seeds = range(self._seed + 1, self._seed + 1 + self.settings.confirm)
        self.confirmations = [self._maker.trial(variant, seed, trial.arm, trial.levels) for seed in seeds]
        self.plan.trials.extend(self.confirmations)

    def save(self) -> None:
        attempts = [
            {
                "point": each.point,
                "charged": each.charged,
                "training": each.training.key,
                "stopped": each.training.key if each.stopped else None,
            }
            for each in self.attempts.values()
        ]
        journal = {"attempts": attempts, "seconds": time.monotonic() - self._started}
        self.plan.store.put(self.journal, journal | {"used_up": self._space if self.used_up else None})

    def _thin_checkpoints(self, stopped: Training) -> None:
        """Of the trainings that were stopped, those that came furthest are the likeliest to be wanted whole."""
        stopped.folder.drop_checkpoints(keep=1)
        self._checkpointed[stopped] = len(stopped.folder.progress().curve)
        if len(self._checkpointed) > STOPPED_CHECKPOINTS:
            least = min(self._checkpointed, key=self._checkpointed.__getitem__)
            del self._checkpointed[least]
            least.folder.drop_checkpoints()

    def _propose(self) -> Attempt | None:
        for _ in range(FRUITLESS_PROPOSALS if self.to_propose else 0):
            if (point := self._searcher.propose()) is None:
                break
            try:
                attempt = self._attempt(point)
            except InputError as error:
                self.plan.notes.append(f"Skipped {describe_levels(point)}: {error}")
                self._searcher.abandon(point)
                continue
            if attempt.training not in self.attempts:
                return self._add(attempt)
            self._tell(attempt)  # other settings made it a known training
        self.used_up = self.used_up or self.to_propose > 0
        return None

    def _recall(self, point: Point, *, charged: bool, stopped_key: str | None = None) -> None:
        """Takes on a point of the journal or of the store, if the space, as it is now, holds it."""
        if not contains(self._trained, point) or self._searcher.knows(point):
            return
        try:
            attempt = replace(self._attempt(point), charged=charged)
        except InputError:
            return
        folder = attempt.training.folder
        if attempt.training in self.attempts or not (charged or folder.ending()):
            return
        self._searcher.adopt(point)
        self._add(attempt)
        for row in folder.progress().curve:
            self._told_to_stop(attempt, row)
        attempt.stopped = self.stops_early and stopped_key == folder.key and not folder.ending()
        unsettled = any(self._unsettled(read_outcome(trial)) for trial in attempt.trials)
        if unsettled and not attempt.stopped:
            self._waiting.append(attempt)

    def _unsettled(self, outcome: Outcome) -> bool:
        untimed = outcome.status == "ok" and self.settings.times_trials and outcome.latency_ms is None
        return untimed or outcome.status in ("stopped", "failed")

    def _attempt(self, point: Point) -> Attempt:
        maker, inferred = self._maker, [factor for factor in self._factors if not factor.changes_training]
        trials = [
            maker.trial(
                maker.variant(settings_at(self._factors, levels)), self._seed, (len(self.attempts), index), levels
            )
            for index, levels in enumerate(inference_points(inferred, point))
        ]
        return Attempt(point, trials)

    def _add(self, attempt: Attempt) -> Attempt:
        self.attempts[attempt.training] = attempt
        self.plan.trials.extend(attempt.trials)
        return attempt

    def _told_to_stop(self, attempt: Attempt, row: dict[str, float]) -> bool:
        score = row.get(f"curve_{self._metric}")
        return score is not None and self._searcher.should_stop(attempt.point, int(row["step"]), self._sign * score)

    def _tell(self, attempt: Attempt) -> None:
        if attempt.told:
            return
        attempt.told = True
        outcomes = [read_outcome(trial) for trial in attempt.trials]
        allowed = [outcome for outcome in outcomes if self.settings.allows(outcome.latency_ms)]
        best = self._best(allowed) or self._best(outcomes)
        if best is None:
            self._searcher.abandon(attempt.point)
            return
        latency = best.latency_ms or 0.0
        score = self._sign * best.metrics[self._metric] if best in allowed else TOO_SLOW - latency
        self._searcher.finish(attempt.point, *([score, latency] if self.settings.pareto else [score]))

    def _best(self, outcomes: list[Outcome]) -> Outcome | None:
        succeeded = [outcome for outcome in outcomes if outcome.status == "ok"]
        return max(succeeded, key=lambda outcome: self._sign * outcome.metrics[self._metric], default=None)

    def _probe(self, factor: Factor, value: object) -> Point:
        """A point at which this level can run. If none is found, the first refusal is the user's answer."""
        random, refusal = np.random.default_rng(0), None
        required = {name: levels[0] for name, levels in factor.when.items()} | {factor.name: value}
        for context in range(CONTEXTS):
            shares = {other.name: random.random() * bool(context) for other in self._factors}
            point = build_point(self._factors, lambda f: required.get(f.name, value_at(f, shares[f.name])))  # noqa: B023
            try:
                self._maker.variant(settings_at(self._factors, point))
            except InputError as error:
                refusal = refusal or error
            else:
                return point
        assert refusal
        raise refusal
