"""Which trainings run, which wait, and which get another attempt. It needs no Ray."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import replace

from ..store.trainings import Ending, Memory
from ..study.trials import Training
from .feed import Feed, Task, Tasks, Watcher, width
from .placement import Placement

MoreRoom = Callable[[Placement, Memory, int], Placement | None]  # the last is the training's width

# Tune remembers every trial, so a long study takes several runs. Workers idle about 1% of the time between them.
MIN_ROUND = 1000
ROUND_PER_LANE = 50
NO_MORE_ROOM = (
    "It ran out of memory with the most room that there is. The recipe was left as it is: lower train.batch or "
    "input.size, or raise train.workers."
)


class Board:
    def __init__(self, feed: Feed, placement: Placement, more_room: MoreRoom, watcher: Watcher) -> None:
        self.feed, self.placement = feed, placement
        self._first, self._more_room, self._watcher = placement, more_room, watcher
        self._queue: deque[Task] = deque()
        self._again: dict[Placement, list[Task]] = defaultdict(list)
        self._live: dict[str, Task] = {}  # by Tune's trial id
        self._steps_at_start: dict[str, int] = {}
        self._running: Tasks = {}
        self._finished: Tasks = {}
        self._left_in_round = 0

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return dict, ()  # Tune pickles its parts for a restore that we never use: the store resumes a study

    def rounds(self) -> Iterator[Placement]:
        """Each round is one run of Tune, with one placement."""
        while self._again or self._refill():
            self.placement = next(iter(self._again), self._first)
            self._queue.extend(self._again.pop(self.placement, ()))
            fresh = max(MIN_ROUND, ROUND_PER_LANE * self.placement.concurrent)
            self._left_in_round = max(len(self._queue), fresh * (self.placement == self._first))
            yield self.placement
            self.tell()

    @property
    def is_drained(self) -> bool:
        return not (self._left_in_round and self._refill())

    def take(self, trial_id: str) -> Task | None:
        """None while the next training would take the study past its share of the cluster."""
        busy = sum(width(training) for training, _ in self._live.values())
        if self._live and busy + width(self._queue[0][0]) > self.placement.slots:
            return None
        self._left_in_round -= 1
        self._live[trial_id] = task = self._queue.popleft()
        return task

    def started(self, trial_id: str) -> None:
        training, trials = self._live[trial_id]
        self._running[training] = trials

    def interrupted(self, trial_id: str) -> None:
        """Its worker died, and it waits for another."""
        training, _ = self._live[trial_id]
        self._running.pop(training, None)
        self._steps_at_start.setdefault(trial_id, _steps_done(training))

    def should_stop(self, trial_id: str, row: dict[str, float]) -> bool:
        training, _ = self._live[trial_id]
        if stop := self.feed.should_stop(training, row):
            training.folder.forget_failure()  # of an earlier attempt
        return stop

    def ended(self, trial_id: str, death: Ending | None = None) -> None:
        """`death` is for a training whose worker died in every attempt."""
        training, trials = task = self._live.pop(trial_id)
        self._running.pop(training, None)
        folder, steps = training.folder, self._steps_at_start.pop(trial_id, None)
        if death and steps is not None and _steps_done(training) > steps:  # pre-empted often, but getting on
            self._again[self.placement].append(task)
            return
        failure = death or folder.failure()
        if failure and failure.lacking:
            if roomier := self._more_room(self.placement, failure.lacking, width(training)):
                self._again[roomier].append(task)
                return
            folder.end(death or replace(failure, cause=f"{NO_MORE_ROOM} {failure.cause}"))
        elif death:
            folder.end(death)
        self._finished[training] = trials
        self.feed.finished(training)

    def tell(self) -> None:
        finished, self._finished = self._finished, {}
        self._watcher(self._running, finished)

    def _refill(self) -> bool:
        if not self._queue and (task := self.feed.next()):
            self._queue.append(task)
        return bool(self._queue)


def _steps_done(training: Training) -> int:
    """With those of its pretraining."""
    return len(training.folder.progress().curve) + (_steps_done(training.parent) if training.parent else 0)
