"""Where the engine gets its trainings: a fixed list, or a search."""

from collections import deque
from collections.abc import Callable
from typing import Protocol

from ..study.trials import Training, Trial

Tasks = dict[Training, list[Trial]]
Watcher = Callable[[Tasks, Tasks], None]  # is told the running and the finished trainings


class Feed(Protocol):
    def next(self) -> tuple[Training, list[Trial]] | None:
        """Asked when a worker is free. None ends the feed."""

    def should_stop(self, training: Training, row: dict[str, float]) -> bool:
        """Asked after each epoch, with its row of the curve."""

    def finished(self, training: Training) -> None: ...


class FixedFeed:
    """An ablation runs every arm to the end."""

    def __init__(self, tasks: Tasks) -> None:
        # Within a seed, equal widths in a row: only a worker with the same resources can be reused.
        seeds = list(dict.fromkeys(training.seed for training in tasks))
        order = sorted(tasks, key=lambda training: (seeds.index(training.seed), -training.variant.recipe.train.workers))
        self._tasks = deque((training, tasks[training]) for training in order)

    def next(self) -> tuple[Training, list[Trial]] | None:
        return self._tasks.popleft() if self._tasks else None

    def should_stop(self, training: Training, row: dict[str, float]) -> bool:
        return False

    def finished(self, training: Training) -> None:
        pass
