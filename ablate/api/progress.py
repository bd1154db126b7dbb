"""Follows the trainings through the store, for the observer and for MLflow."""

import time

from ..analysis.outcomes import read_outcome
from ..metrics.catalog import metric_named
from ..records.recorder import Recorder
from ..study.plan import training_label
from ..study.trials import Training, Trial
from .observer import Observer, TrainingRow


class Follower:
    def __init__(
        self, pending: dict[Training, list[Trial]], metric: str, observer: Observer, recorder: Recorder
    ) -> None:
        self._pending, self._metric, self._observer, self._recorder = pending, metric, observer, recorder
        self._rows = {
            training: TrainingRow(training_label(trials), "waiting", 0.0, 0.0, None)
            for training, trials in pending.items()
        }
        self._recorded_steps: dict[Training, int] = {}
        self._done: set[Training] = set()
        self._origin: tuple[float, float] | None = None  # the time and the work done when work was first seen

    def __call__(self, running: set[Training], finished: set[Training]) -> None:
        for training in finished - self._done:
            self._finish(training)
        for training in running:
            self._advance(training)
        self._observer.trainings(list(self._rows.values()), self._metric, self._seconds_left())

    def _advance(self, training: Training) -> None:
        progress = training.folder.progress()
        score = progress.curve[-1].get(f"curve_{self._metric}") if progress.curve else None
        self._rows[training] = TrainingRow(
            self._rows[training].label, "running", progress.fraction, progress.seconds, score
        )
        if self._recorded_steps.get(training) != len(progress.curve):
            self._recorded_steps[training] = len(progress.curve)
            self._recorder.progressed(self._pending[training], finished=False)

    def _finish(self, training: Training) -> None:
        self._done.add(training)
        outcomes = [read_outcome(trial) for trial in self._pending[training]]
        scores = [outcome.metrics[self._metric] for outcome in outcomes if outcome.status == "ok"]
        best = (max if metric_named(self._metric).higher_is_better else min)(scores, default=None)
        state = "done" if scores else outcomes[0].status
        self._rows[training] = TrainingRow(
            self._rows[training].label, state, 1.0, outcomes[0].train_seconds or 0.0, best
        )
        self._recorder.progressed(self._pending[training], finished=True)

    def _seconds_left(self) -> float | None:
        done = sum(row.fraction for row in self._rows.values())
        if self._origin is None:
            self._origin = (time.monotonic(), done) if done else None
            return None
        since, done_then = self._origin
        if done - done_then < 0.02:
            return None
        return (time.monotonic() - since) * (len(self._rows) - done) / (done - done_then)
