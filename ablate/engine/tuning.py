"""Runs trainings as Ray Tune trials. Import this only once `Cluster.ray` has started."""

import gc
import logging
import tempfile
import time
from pathlib import Path
from typing import Any

from ray import cloudpickle, tune
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from ..errors import InputError
from ..privacy import without_credentials
from ..store.trainings import Ending
from .board import Board
from .cluster import environment
from .feed import width
from .parcel import Parcel
from .placement import Placement
from .worker import REFUSAL, trainable
from .workspace import Workspace

RETRIES = 2  # for a worker that dies; an error in the training itself is stored, and not retried
TICK_SECONDS = 0.5


def run_board(work: Parcel[Workspace], board: Board, scratch: Path) -> None:
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # every outcome is reported from the store
    for placement in board.rounds():
        with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as folder:
            _run_round(work, board, placement, folder)
        gc.collect()  # Tune's trials refer to each other


def _run_round(work: Parcel[Workspace], board: Board, placement: Placement, scratch: str) -> None:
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


class _Source(Searcher):
    def __init__(self, board: Board) -> None:
        super().__init__()
        self._board = board

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        board = self._board
        if board.is_drained:
            return Searcher.FINISHED
        if (task := board.take(trial_id)) is None:
            return None
        return {"workers": width(task[0]), "reports": board.feed.stops_early, "task": _Opaque(cloudpickle.dumps(task))}

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if not error:
            self._board.ended(trial_id)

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
    def __init__(self, board: Board) -> None:
        super().__init__()
        self._board = board

    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> str:
        return self.STOP if "step" in result and self._board.should_stop(trial.trial_id, result) else self.CONTINUE


class _Watch(tune.Callback):
    def __init__(self, board: Board) -> None:
        self._board = board
        self._ticked_at, self._refusal = 0.0, ""

    def on_trial_start(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        self._board.started(trial.trial_id)

    def on_trial_result(
        self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, result: dict[str, Any], **info: Any
    ) -> None:
        self._refusal = self._refusal or result.get(REFUSAL, "")

    def on_trial_recover(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        self._board.interrupted(trial.trial_id)

    def on_trial_error(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        trace = without_credentials(Path(trial.error_file).read_text(errors="replace")) if trial.error_file else ""
        last_words = trace.strip().rpartition("\n")[2][:300]
        cause = f"The worker kept dying, perhaps for lack of memory. {last_words}"
        death = Ending("failed", cause=cause, trace=trace, lacking="host")
        self._board.ended(trial.trial_id, death)

    def on_step_end(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        if self._refusal:
            raise InputError(self._refusal)
        if time.monotonic() - self._ticked_at > TICK_SECONDS:
            self._board.tell()
            self._ticked_at = time.monotonic()
