"""Runs trainings as Ray Tune trials. Import this only once `Cluster.ray` has started."""

import logging
import time
from collections.abc import Callable
from typing import Any

from ray import tune
from ray.tune.experiment import Trial as TuneTrial

from ..store.trainings import Ending
from ..study.trials import Training, Trial
from .placement import Placement
from .stages import Workspace, describe
from .worker import Parcel, trainable

RETRIES = 2  # for a worker that dies; an error in the training itself is stored, and not retried
TICK_SECONDS = 0.5

Watcher = Callable[[set[Training], set[Training]], None]  # is told the running and the finished trainings


class Watch(tune.Callback):
    def __init__(self, training_of: Callable[[TuneTrial], Training], watcher: Watcher) -> None:
        self._training_of, self._watcher = training_of, watcher
        self._running: set[Training] = set()
        self._finished: set[Training] = set()
        self._ticked_at = 0.0

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks for a restore that we never use

    def on_trial_start(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        self._running.add(self._training_of(trial))

    def on_trial_complete(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        training = self._training_of(trial)
        self._running.discard(training)
        self._finished.add(training)

    def on_trial_error(self, iteration: int, trials: list[TuneTrial], trial: TuneTrial, **info: Any) -> None:
        error = trial.get_error() or RuntimeError("no cause is known")
        cause = f"The worker died, perhaps for lack of memory. {describe(error)}"
        self._training_of(trial).folder.end(Ending("failed", cause=cause))
        self.on_trial_complete(iteration, trials, trial)

    def on_step_end(self, iteration: int, trials: list[TuneTrial], **info: Any) -> None:
        if time.monotonic() - self._ticked_at > TICK_SECONDS:
            self._ticked_at = time.monotonic()
            self.tell()

    def tell(self) -> None:
        self._watcher(self._running, self._finished)


def fit(function: Any, watch: Watch, scratch: str, param_space: dict[str, Any], **tune_options: Any) -> None:
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)  # every outcome is reported from the store
    tune.Tuner(
        function,
        param_space=param_space,
        tune_config=tune.TuneConfig(reuse_actors=True, **tune_options),
        run_config=tune.RunConfig(
            storage_path=scratch, verbose=0, callbacks=[watch], failure_config=tune.FailureConfig(max_failures=RETRIES)
        ),
    ).fit()
    watch.tell()


def run_trainings(
    work: Parcel[Workspace], pending: dict[Training, list[Trial]], placement: Placement, scratch: str, watcher: Watcher
) -> None:
    # Equal widths in a row within a seed, since only a worker with the same resources is reused.
    seeds = list(dict.fromkeys(training.seed for training in pending))
    order = sorted(pending, key=lambda t: (seeds.index(t.seed), -t.variant.recipe.train.workers))
    widths = [training.variant.recipe.train.workers for training in order]
    tasks = [Parcel.of((training, pending[training]), work.folder) for training in order]
    function = tune.with_resources(
        tune.with_parameters(trainable, work=work, tasks=tasks, placement=placement),
        lambda config: tune.PlacementGroupFactory(placement.bundles(widths[config["training"]])),
    )
    fit(
        function,
        Watch(lambda trial: order[trial.config["training"]], watcher),
        scratch,
        {"training": tune.grid_search(list(range(len(order))))},
        max_concurrent_trials=placement.concurrent,
    )
