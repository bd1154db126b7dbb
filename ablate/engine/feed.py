"""Where the engine gets its trainings: a fixed list, or a search."""

from collections import deque
from collections.abc import Callable
from typing import Protocol

from ..study.trials import Training, Trial

Task = tuple[Training, list[Trial]]
Tasks = dict[Training, list[Trial]]
Watcher = Callable[[Tasks, Tasks], None]  # is told the running trainings, and those finished since it was last told


class Feed(Protocol):
    @property
    def stops_early(self) -> bool: ...

    def next(self) -> Task | None:
        """Asked when a worker is free. None ends the feed."""

    def should_stop(self, training: Training, row: dict[str, float]) -> bool:
        """If it `stops_early`: asked after each epoch, with its row of the curve."""

    def finished(self, training: Training) -> None: ...


class FixedFeed:
    """An ablation runs every arm to the end."""

    stops_early = False

    def __init__(self, tasks: Tasks, operations: Callable[[Training], float] = lambda training: 0) -> None:
        # Within a seed, equal widths in a row: only a worker with the same resources can be reused.
        # Then the longest first, so that no worker idles while another ends a long one.
        seeds = {seed: rank for rank, seed in enumerate(dict.fromkeys(training.seed for training in tasks))}
        order = sorted(tasks, key=lambda training: (seeds[training.seed], -width(training), -operations(training)))
        self._tasks = deque((training, tasks[training]) for training in order)

    def next(self) -> Task | None:
        return self._tasks.popleft() if self._tasks else None

    def should_stop(self, training: Training, row: dict[str, float]) -> bool:
        return False

    def finished(self, training: Training) -> None:
        pass


def width(training: Training) -> int:
    return training.variant.recipe.train.workers
