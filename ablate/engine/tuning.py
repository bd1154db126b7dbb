"""Runs trainings as Ray Tune trials. Import this only once `Cluster.ray` has started."""

import logging
import time
from typing import Any

from ray import cloudpickle, tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from ..privacy import describe
from ..store.trainings import Ending
from ..study.trials import Training, Trial
from .cluster import environment
from .feed import Feed, Watcher
from .placement import Placement
from .worker import Parcel, trainable
from .workspace import Workspace

RETRIES = 2  # for a worker that dies; an error in the training itself is stored, and not retried
TICK_SECONDS = 0.5


def run_feed(work: Parcel[Workspace], feed: Feed, placement: Placement, scratch: str, watcher: Watcher) -> None:
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # every outcome is reported from the store
    board = _Board(feed, watcher)
    if board.upcoming is None:
        return
    function = tune.with_resources(
        tune.with_parameters(trainable, work=work, placement=placement),
        lambda config: tune.PlacementGroupFactory(placement.bundles(config["workers"])),
    )
    tuning = tune.TuneConfig(
        search_alg=_Source(board),
        scheduler=_Stopper(board),
        num_samples=-1,
        max_concurrent_trials=placement.concurrent,
        reuse_actors=True,
    )
    retrying = tune.FailureConfig(max_failures=RETRIES)
    running = tune.RunConfig(storage_path=scratch, verbose=0, callbacks=[_Watch(board)], failure_config=retrying)
    with environment({"TUNE_MAX_PENDING_TRIALS_PG": str(placement.concurrent)}):  # or workers start one by one
        tune.Tuner(function, tune_config=tuning, run_config=running).fit()
    board.tell()


class _Board:
    """What Tune's searcher, scheduler and callback share."""

    def __init__(self, feed: Feed, watcher: Watcher) -> None:
        self.feed, self._watcher = feed, watcher
        self.upcoming = feed.next()
        self.tasks: dict[str, tuple[Training, list[Trial]]] = {}  # by Tune's trial id
        self.running: dict[Training, list[Trial]] = {}
        self.finished: dict[Training, list[Trial]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, ()  # Tune pickles its parts for a restore that we never use: the store resumes a study

    def finish(self, trial_id: str) -> None:
        training, trials = self.tasks[trial_id]
        self.running.pop(training, None)
        self.finished[training] = trials
        self.feed.finished(training)

    def tell(self) -> None:
        self._watcher(self.running, self.finished)


class _Source(Searcher):
    def __init__(self, board: _Board) -> None:
        super().__init__()
        self._board = board

    def suggest(self, trial_id: str) -> dict[str, Any] | str:
        board = self._board
        task, board.upcoming = board.upcoming or board.feed.next(), None
        if task is None:
            return Searcher.FINISHED
        board.tasks[trial_id] = task
        return {"workers": task[0].variant.recipe.train.workers, "task": _Opaque(cloudpickle.dumps(task))}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if not error:
            self._board.finish(trial_id)

    def get_state(self) -> dict[str, Any]:
        return {}

    def save(self, checkpoint_path: str) -> None:
        pass


class _Opaque(bytes):
    """Keeps a task's bytes out of the names that Tune makes from a config."""

    def __repr__(self) -> str:
        return "task"

    __str__ = __repr__


class _Stopper(FIFOScheduler):
    def __init__(self, board: _Board) -> None:
        super().__init__()
        self._board = board

    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> str:
        training, _ = self._board.tasks[trial.trial_id]
        return self.STOP if "step" in result and self._board.feed.should_stop(training, result) else self.CONTINUE


class _Watch(tune.Callback):
    def __init__(self, board: _Board) -> None:
        self._board = board
        self._ticked_at = 0.0

    def on_trial_start(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        training, own = self._board.tasks[trial.trial_id]
        self._board.running[training] = own

    def on_trial_error(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        error = trial.get_error() or RuntimeError("no cause is known")
        cause = f"The worker died, perhaps for lack of memory. {describe(error)}"
        self._board.tasks[trial.trial_id][0].folder.end(Ending("failed", cause=cause))
        self._board.finish(trial.trial_id)

    def on_step_end(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        if time.monotonic() - self._ticked_at > TICK_SECONDS:
            self._ticked_at = time.monotonic()
            self._board.tell()
