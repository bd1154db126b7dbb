"""The stages after prediction: suppress, track, and score on val. They need no model."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ..analysis.held_out import figures_of
from ..boxes.detections import DetectionSet
from ..metrics.matches import match
from ..privacy import describe, trace_of
from ..store.keys import digest_arrays
from ..store.store import Store
from ..study.trials import Trial
from .workspace import Workspace

CONFIDENT = 0.25  # a limit that cuts off boxes above this score is costing objects


def score_safely(work: Workspace, trial: Trial) -> None:
    """Suppresses, tracks if the study does, and scores on val."""
    if not work.store.has(trial.stages["val"].metrics) and is_predicted(work.store, trial):
        with failing_alone(work, trial):
            _score(work, trial)


@contextmanager
def failing_alone(work: Workspace, trial: Trial) -> Iterator[None]:
    """An error in one trial's own settings or code must not fail the others of its training."""
    try:
        yield
    except Exception as error:
        failure = {"cause": describe(error), "trace": trace_of(error)}
        work.store.put(f"{trial.stages['val'].metrics}.failure", failure)


def is_predicted(store: Store, trial: Trial) -> bool:
    return all(store.has(stages.candidates) for stages in trial.stages.values())


def _score(work: Workspace, trial: Trial) -> None:
    store, stages, suppressed = work.store, trial.stages["val"], trial.suppressed("val")
    if stages.thresholds and not store.has(stages.thresholds):
        store.put(stages.thresholds, match(work.splits.val, suppressed).thresholds())
    detections = trial.detections("val") if stages.tracks else suppressed
    matches = match(work.splits.val, detections)
    candidates = DetectionSet.from_arrays(store.get_arrays(stages.candidates))
    limits = {
        "predict.max_candidates": _images_cut_short(candidates, trial.recipe.predict.max_candidates),
        "suppress.max_boxes": _images_cut_short(suppressed, trial.recipe.suppress.max_boxes),
    }
    store.put_arrays(stages.matches, matches.to_arrays())
    outcome = {
        "metrics": figures_of(matches, work.metric),
        "detections": digest_arrays(detections.to_arrays()),
        "limits": limits,
    }
    store.put(stages.metrics, outcome)


def _images_cut_short(boxes: DetectionSet, limit: int | None) -> int:
    return int(np.sum(boxes.where(boxes.flat.scores >= CONFIDENT).counts == limit))
