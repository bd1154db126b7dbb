"""Follows the trainings through the store, for the observer and for MLflow."""

import time
from dataclasses import replace
from typing import TYPE_CHECKING

from ..analysis.outcomes import read_outcome
from ..engine.feed import Tasks
from ..metrics.catalog import metric_named
from ..records.recorder import Recorder
from ..study.plan import training_label
from ..study.trials import Training, Trial
from .observer import Observer, TrainingRow

if TYPE_CHECKING:
    from ..search.state import Search

READS_PER_CALL = 16  # running trainings take turns, so that a thousand of them cost the driver no more than these


class Follower:
    def __init__(
        self, metric: str, observer: Observer, recorder: Recorder | None, waiting: Tasks, search: "Search | None" = None
    ) -> None:
        self._metric, self._observer, self._recorder, self._search = metric, observer, recorder, search
        self._rows = {training: TrainingRow(training_label(trials), "waiting") for training, trials in waiting.items()}
        self._recorded_steps: dict[Training, int] = {}
        self._read_at: dict[Training, float] = {}  # of those that run
        self._origin: tuple[float, float] | None = None  # the time and the work done when work was first seen

    def __call__(self, running: Tasks, finished: Tasks) -> None:
        for training in self._read_at.keys() - running.keys():  # ended, or waiting for a new worker
            del self._read_at[training]
            self._rows[training] = replace(self._rows[training], state="waiting")
        for training, trials in finished.items():
            self._finish(training, trials)
        for training in sorted(running, key=lambda training: self._read_at.get(training, 0))[:READS_PER_CALL]:
            self._advance(training, running[training])
        total = len(self._rows) + (self._search.remaining if self._search else 0)
        self._observer.trainings(list(self._rows.values()), total, self._metric, self._seconds_left(total))

    def _advance(self, training: Training, trials: list[Trial]) -> None:
        progress, self._read_at[training] = training.folder.progress(), time.monotonic()
        score = progress.curve[-1].get(f"curve_{self._metric}") if progress.curve else None
        self._rows[training] = TrainingRow(
            training_label(trials), "running", progress.fraction, progress.seconds, score
        )
        if self._recorder and self._recorded_steps.get(training) != len(progress.curve):
            self._recorded_steps[training] = len(progress.curve)
            self._recorder.progressed(trials, finished=False)

    def _finish(self, training: Training, trials: list[Trial]) -> None:
        self._recorded_steps.pop(training, None)
        outcomes = [read_outcome(trial) for trial in trials]
        scores = [outcome.metrics[self._metric] for outcome in outcomes if outcome.status == "ok"]
        best = (max if metric_named(self._metric).higher_is_better else min)(scores, default=None)
        seconds = outcomes[0].train_seconds or training.folder.progress().seconds
        cause = next((outcome.cause for outcome in outcomes if outcome.status in ("failed", "diverged")), "")
        state = "done" if scores else outcomes[0].status
        self._rows[training] = TrainingRow(training_label(trials), state, 1, seconds, best, cause)
        if self._recorder:
            self._recorder.progressed(trials, finished=True)

    def _seconds_left(self, total: int) -> float | None:
        done = sum(row.fraction for row in self._rows.values())
        if self._origin is None:
            self._origin = (time.monotonic(), done) if done else None
            return None
        since, done_then = self._origin
        if done - done_then < 0.02:
            return None
        left = (time.monotonic() - since) * (total - done) / (done - done_then)
        return min(left, self._search.seconds_left) if self._search else left
