"""How fast each recipe learns, from the learning curves of its trainings."""

from collections import defaultdict
from typing import Any

import numpy as np

from ..boxes.detections import Array
from .outcomes import Outcome

LEAST_TARGET = 0.01  # below this nothing has been learnt, and the race would be among noise


def convergence(outcomes: list[Outcome], metric: str, share: float) -> dict[str, Any] | None:
    """The summary's `convergence`. All recipes race to one target: `share` of the best one's last score.

    None if no training has a curve of `metric`. Trials that differ only in inference share a curve, and so a row.
    """
    curves: dict[str, dict[int, list[float]]] = defaultdict(dict)  # by recipe, then seed
    levels: dict[str, dict[str, Any]] = {}
    for trial in (outcome.trial for outcome in outcomes if outcome.status in ("ok", "collapsed")):
        rows = trial.training.folder.progress().curve
        if rows and all(f"curve_{metric}" in row for row in rows):
            levels.setdefault(recipe := trial.training.variant.training, trial.levels)
            curves[recipe][trial.seed] = [row[f"curve_{metric}"] for row in rows]
    if not curves:
        return None
    scores = {recipe: _stacked(list(seeds.values())) for recipe, seeds in curves.items()}
    target = share * max(float(each[:, -1].mean()) for each in scores.values())
    return {"target": target, "recipes": [{"levels": levels[name]} | pace(scores[name], target) for name in scores]}


def pace(scores: Array, target: float) -> dict[str, Any]:
    """Of `scores` [seeds, epochs]. A lucky epoch does not count as arriving: the curve must stay at the target."""
    curve, areas = scores.mean(axis=0), scores.mean(axis=1)
    stays = np.minimum.accumulate(curve[::-1])[::-1] >= target
    return {
        "epochs_to_target": int(stays.argmax()) + 1 if target >= LEAST_TARGET and stays.any() else None,
        "curve_mean": float(areas.mean()),
        "curve_mean_sd": float(areas.std(ddof=1)) if len(areas) > 1 else None,
        "curve": curve.tolist(),
    }


def _stacked(curves: list[list[float]]) -> Array:
    """A seed that ended early keeps its last score."""
    epochs = max(map(len, curves))
    return np.array([np.pad(curve, (0, epochs - len(curve)), mode="edge") for curve in curves])
