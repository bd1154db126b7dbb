"""The stages of a trial. Each makes its output only if the store lacks it. None of this needs Ray."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from ..analysis.held_out import figures_of
from ..boxes.detections import DetectionSet
from ..inference.defaults import resolve_shared
from ..inference.detector import Detector
from ..inference.predict import predict_dataset
from ..inference.suppress import suppress_all
from ..metrics.matches import match
from ..protocol import Device, DivergedError, Job, Rank
from ..store.files import Store
from ..store.keys import digest_arrays
from ..store.trainings import Ending
from ..study.splits import Splits, stable_sample
from ..study.trainers import load_trainer
from ..study.trials import Training, Trial
from .handle import ReadingHandle, StoreHandle

MIN_CURVE_IMAGES = 24
CURVE_SHARE = 1 / 8  # of the training images: scoring that many costs about 4% of an epoch
CONFIDENT = 0.25  # a limit that cuts off boxes above this score is costing objects


@dataclass(frozen=True)
class Workspace:
    """What every stage of a study reads."""

    store: Store
    splits: Splits
    metric: str

    def job(self, training: Training, device: Device, rank: Rank) -> Job:
        variant = training.variant
        data = self.splits.trained[variant.data]
        return Job(recipe=variant.recipe, data=data, seed=training.seed, device=device, rank=rank)

    def detector(self, training: Training, device: Device) -> Detector:
        variant, classes = training.variant, self.splits.whole.classes
        return load_trainer(variant.trainer).load(variant.recipe, classes, training.folder.weights(), device)


def needs_worker(store: Store, training: Training, trials: list[Trial]) -> bool:
    """Whether anything is missing that takes the model to make."""
    ending = training.folder.ending()
    if ending is None:
        return True
    return ending.status == "ok" and not all(_is_predicted(store, trial) for trial in trials)


def complete(
    work: Workspace,
    training: Training,
    trials: list[Trial],
    device: Device,
    ranks: Callable[[], AbstractContextManager[Rank]] = lambda: nullcontext(Rank()),
    on_step: Callable[[dict[str, float]], None] = lambda row: None,
) -> None:
    """Trains, predicts and scores. An error is stored as the outcome, so that the study goes on."""
    folder = training.folder
    with work.store.lock(f"{folder.name}/training"):  # a second study waits here, and then finds the work done
        try:
            if folder.ending() is None:
                folder.begin(training.manifest)
                _train(work, training, device, ranks, on_step)
            if (ending := folder.ending()) and ending.status == "ok":
                detector = cache(partial(work.detector, training, device))
                for trial in trials:
                    with _failing_alone(work, trial):
                        _predict(work, trial, detector)
                    score_safely(work, trial)
        except Exception as error:
            folder.end(Ending("failed", cause=describe(error), trace=traceback.format_exc()))


def assist(work: Workspace, training: Training, device: Device, rank: Rank) -> None:
    """The part of a training that falls to a rank other than the first."""
    load_trainer(training.variant.trainer).train(work.job(training, device, rank), ReadingHandle(training.folder))


def score_safely(work: Workspace, trial: Trial) -> None:
    """Suppresses, and scores on val."""
    if not work.store.has(trial.stages["val"].metrics) and _is_predicted(work.store, trial):
        with _failing_alone(work, trial):
            _score(work, trial)


@contextmanager
def _failing_alone(work: Workspace, trial: Trial) -> Iterator[None]:
    """An error in one trial's own settings or code must not fail the others of its training."""
    try:
        yield
    except Exception as error:
        failure = {"cause": describe(error), "trace": traceback.format_exc()}
        work.store.put(f"{trial.stages['val'].metrics}.failure", failure)


def _is_predicted(store: Store, trial: Trial) -> bool:
    return all(store.has(stages.candidates) for stages in trial.stages.values())


def _score(work: Workspace, trial: Trial) -> None:
    store, stages, detections = work.store, trial.stages["val"], trial.detections("val")
    matches = match(work.splits.val, detections)
    candidates = DetectionSet.from_arrays(store.get_arrays(stages.candidates))
    limits = {
        "predict.max_candidates": _images_cut_short(candidates, trial.recipe.predict.max_candidates),
        "suppress.max_boxes": _images_cut_short(detections, trial.recipe.suppress.max_boxes),
    }
    store.put_arrays(stages.matches, matches.to_arrays())
    outcome = {
        "metrics": figures_of(matches, work.metric),
        "detections": digest_arrays(detections.to_arrays()),
        "limits": limits,
    }
    store.put(stages.metrics, outcome)


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}".strip()[:500]


def _train(
    work: Workspace,
    training: Training,
    device: Device,
    ranks: Callable[[], AbstractContextManager[Rank]],
    on_step: Callable[[dict[str, float]], None],
) -> None:
    folder, recipe = training.folder, training.variant.recipe
    data, defaults = work.splits.trained[training.variant.data], type(recipe)()
    sample = stable_sample(work.splits.val, max(MIN_CURVE_IMAGES, int(CURVE_SHARE * len(data))))
    # The curve belongs to the training, and so must not depend on which of its trials comes first.
    plain = resolve_shared(recipe.but(predict=defaults.predict, suppress=defaults.suppress), data)

    def score(detector: Detector) -> dict[str, float]:
        detections = suppress_all(predict_dataset(detector, sample, plain.input, plain.predict), plain.suppress)
        names = list(dict.fromkeys(["ap", "ap50", work.metric]))
        return {f"curve_{name}": value for name, value in match(sample, detections, names).summary(names).items()}

    try:
        with ranks() as rank:
            handle = StoreHandle(folder, score, on_step)
            weights = load_trainer(training.variant.trainer).train(work.job(training, device, rank), handle)
        if not all(np.isfinite(array).all() for array in weights.values()):
            raise DivergedError("the final weights are not finite")
    except DivergedError as error:
        folder.end(Ending("diverged", handle.seconds, str(error)))
    else:
        folder.end(Ending("ok", handle.seconds), weights)


def _predict(work: Workspace, trial: Trial, detector: Callable[[], Detector]) -> None:
    for split, stages in trial.stages.items():
        if not work.store.has(stages.candidates):
            candidates = predict_dataset(
                detector(), work.splits.scored[split], trial.recipe.input, trial.recipe.predict
            )
            work.store.put_arrays(stages.candidates, candidates.to_arrays())


def _images_cut_short(boxes: DetectionSet, limit: int | None) -> int:
    return int(np.sum(boxes.where(boxes.flat.scores >= CONFIDENT).counts == limit))
