"""The stages of a trial. Each makes its output only if the store lacks it. None of this needs Ray."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import cache, partial

import numpy as np

from ..inference.defaults import resolve_shared
from ..inference.detector import Detector
from ..inference.predict import predict_dataset
from ..inference.suppress import suppress_all
from ..metrics.catalog import metric_named
from ..metrics.matches import match
from ..outages import OutageError
from ..protocol import Device, DivergedError, Rank
from ..store.store import Store
from ..store.trainings import Ending
from ..study.splits import stable_sample
from ..study.trainers import load_trainer
from ..study.trials import Training, Trial
from .failures import WorkerLostError, failure_from, memory_lacking
from .handle import ReadingHandle, StoreHandle
from .scoring import failing_alone, is_predicted, score_safely
from .workspace import Workspace

Ranks = Callable[[Training], AbstractContextManager[Rank]]  # sets the other ranks going, and yields the first

MIN_CURVE_IMAGES = 24
CURVE_SHARE = 1 / 8  # of the training images: scoring that many costs about 4% of an epoch


def needs_worker(store: Store, training: Training, trials: list[Trial]) -> bool:
    """Whether anything is missing that takes the model to make."""
    ending = training.folder.ending()
    if ending is None:
        return True
    return ending.status == "ok" and not all(is_predicted(store, trial) for trial in trials)


def complete(
    work: Workspace,
    training: Training,
    trials: list[Trial],
    device: Device,
    ranks: Ranks = lambda training: nullcontext(Rank()),
    on_step: Callable[[dict[str, float]], None] = lambda row: None,
) -> None:
    """Trains, predicts and scores. An error is stored as the outcome, so that the study goes on."""
    folder = training.folder
    with work.store.lock(f"{folder.name}/training"):  # a second study waits here, and then finds the work done
        try:
            if folder.ending() is None:
                folder.begin(training.manifest | ({"start": training.start.key} if training.start else {}))
                if training.parent:
                    complete(work, training.parent, [], device, ranks)
                _train(work, training, device, ranks, on_step)
            if (ending := folder.ending()) and ending.status == "ok":
                detector = cache(partial(work.detector, training, device))
                for trial in trials:
                    _predict_safely(work, trial, detector)
                    score_safely(work, trial)
            folder.forget_failure()  # only now, as another study may have yet to report it
        except (WorkerLostError, OutageError):
            raise
        except Exception as error:
            folder.end(failure_from(error))


def assist(work: Workspace, training: Training, device: Device, rank: Rank) -> None:
    """The part of a training that falls to a rank other than the first."""
    load_trainer(training.variant.trainer).train(work.job(training, device, rank), ReadingHandle(work, training.folder))


def _train(
    work: Workspace,
    training: Training,
    device: Device,
    ranks: Ranks,
    on_step: Callable[[dict[str, float]], None],
) -> None:
    folder, recipe = training.folder, training.variant.recipe
    data, defaults = work.splits.trained[training.variant.data], type(recipe)()
    sample = stable_sample(work.splits.val, max(MIN_CURVE_IMAGES, int(CURVE_SHARE * len(data))))
    # The curve belongs to the training, and so must not depend on which of its trials comes first.
    plain = resolve_shared(recipe.but(predict=defaults.predict, suppress=defaults.suppress), data)

    def score(detector: Detector) -> dict[str, float]:
        detections = suppress_all(predict_dataset(detector, sample, plain.input, plain.predict), plain.suppress)
        own = [] if metric_named(work.metric).needs_tracks else [work.metric]  # the sample's frames are scattered
        names = list(dict.fromkeys(["ap", "ap50", *own]))
        return {f"curve_{name}": value for name, value in match(sample, detections, names).summary(names).items()}

    if training.start and not training.start.store.has(training.start.weights_name):
        lost = training.start.ending() or training.start.failure() or Ending("failed")
        folder.end(
            replace(lost, status="failed", cause=f"The training that it starts from gave no weights. {lost.cause}")
        )
        return
    try:
        with ranks(training) as rank:
            handle = StoreHandle(work, folder, score, on_step)
            weights = load_trainer(training.variant.trainer).train(work.job(training, device, rank), handle)
        if not all(np.isfinite(array).all() for array in weights.values()):
            raise DivergedError("the final weights are not finite")
    except DivergedError as error:
        folder.end(Ending("diverged", handle.seconds, str(error)))
    else:
        folder.end(Ending("ok", handle.seconds), weights)


def _predict_safely(work: Workspace, trial: Trial, detector: Callable[[], Detector]) -> None:
    try:
        _predict(work, trial, detector)
    except Exception as error:
        if memory_lacking(error):  # the whole training's concern, since more room may cure it
            raise
        with failing_alone(work, trial):
            raise


def _predict(work: Workspace, trial: Trial, detector: Callable[[], Detector]) -> None:
    for split, stages in trial.stages.items():
        if not work.store.has(stages.candidates):
            candidates = predict_dataset(
                detector(), work.splits.scored[split], trial.recipe.input, trial.recipe.predict
            )
            work.store.put_arrays(stages.candidates, candidates.to_arrays())
