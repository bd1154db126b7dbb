"""The summary's `best`, `ensemble` and `shipped`."""

from functools import cache, partial
from typing import Any

from ..data.dataset import Dataset
from ..metrics.matches import Matches
from ..study.schema import Ensemble
from ..study.trials import Trial
from .selection import FUSION_IOUS, Blend, Candidate, Selector


def stored_matches(trial: Trial) -> Matches:
    return Matches.from_arrays(trial.training.folder.store.get_arrays(trial.stages["val"].matches))


def choose_winners(
    trials: dict[int, Trial], scored: dict[str, Dataset], metric: str, settings: Ensemble | None
) -> dict[str, Any]:
    """`trials` are the successful ones, by their place in the summary."""
    places, listed = list(trials), list(trials.values())
    candidates = [
        Candidate(t.stages["val"].candidates, t.recipe.suppress.method, partial(stored_matches, t), t.detections)
        for t in listed
    ]
    selector = Selector(candidates, scored, metric)
    split = "test" if "test" in scored else "val"

    def describe(member: int) -> dict[str, Any]:
        return {"trial": places[member], "levels": listed[member].levels, "seed": listed[member].seed}

    def figures(blend: Blend, cross_fitted: Matches | None) -> tuple[dict[str, Any], Matches | None]:
        held_out = selector.matches(blend, "test") if split == "test" else cross_fitted
        return {
            "metrics": figures_of(selector.matches(blend, "val"), metric),
            "held_out": held_out and figures_of(held_out, metric),
        }, held_out

    single, single_fitted = selector.best_single(0), selector.cross_fitted(selector.best_single)
    best, best_held_out = figures(single, single_fitted)
    winners: dict[str, Any] = {
        "held_out_on": "test" if split == "test" else "val, cross-fitted",
        "best": describe(single.members[0]) | best,
        "ensemble": None,
        "shipped": "best",
    }
    if settings is None:
        return winners

    fixed = _fixed_blend(listed, settings)
    choose = cache(lambda view: fixed or selector.best_blend(view, settings.max_members, settings.iou))
    blend, blend_fitted = choose(0), selector.cross_fitted(choose)
    fused, fused_held_out = figures(blend, blend_fitted)
    gain = best_held_out and fused_held_out and selector.gain(fused_held_out, best_held_out, split)
    winners["ensemble"] = {
        "members": [describe(member) for member in blend.members],
        "weights": list(blend.weights),
        "iou": blend.iou,
        **fused,
        "gain": gain and {"delta": gain.value, "low": gain.low, "high": gain.high},
    }
    if len(blend.members) > 1 and single_fitted and blend_fitted:
        # Decided on val, so that the test split stays out of every choice.
        on_val = gain if split == "val" and gain else selector.gain(blend_fitted, single_fitted, "val")
        if selector.sign * on_val.value > on_val.margin():
            winners["shipped"] = "ensemble"
    return winners


def _fixed_blend(trials: list[Trial], settings: Ensemble) -> Blend | None:
    """With weights given: each recipe's first successful seed. None if a recipe has none, and members are chosen."""
    first_seeds: dict[tuple[int, ...], int] = {}
    for index, trial in enumerate(trials):
        first_seeds.setdefault(trial.arm, index)
    if not settings.weights or len(settings.weights) != len(first_seeds) or len(first_seeds) < 2:
        return None
    members = tuple(first_seeds[arm] for arm in sorted(first_seeds))
    return Blend(members, settings.weights, FUSION_IOUS[0] if settings.iou is None else settings.iou)


def figures_of(matches: Matches, metric: str) -> dict[str, float]:
    """Every metric, and the study's own even where that is one class's."""
    return matches.summary() | matches.summary([metric])
