"""The summary's `best`, `ensemble`, `shipped` and `baselines`."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from ..data.dataset import Dataset
from ..metrics.matches import Matches
from ..study.schema import Ensemble, StudyFile
from ..study.trials import Trial
from .baselines import Baseline, compare_baselines
from .held_out import HeldOut, figures_of
from .outcomes import Outcome
from .selection import Blend, Candidate, Selector


def stored_matches(trial: Trial) -> Matches:
    return Matches.from_arrays(trial.training.folder.store.get_arrays(trial.stages["val"].matches))


def choose_winners(
    outcomes: list[Outcome], scored: dict[str, Dataset], file: StudyFile, baselines: dict[str, Baseline]
) -> dict[str, Any]:
    places = [at for at, each in enumerate(outcomes) if each.status == "ok" and file.search.allows(each.latency_ms)]
    trials = [outcomes[place].trial for place in places]
    winners: dict[str, Any] = dict.fromkeys(("best", "ensemble", "shipped"))
    winners["held_out_on"] = "test" if "test" in scored else "val, cross-fitted"
    if not trials:
        return winners | {"baselines": compare_baselines(baselines, scored, file.metric, None)}
    candidates = [
        Candidate(t.stages["val"].candidates, t.recipe.suppress.method, partial(stored_matches, t), t.detections)
        for t in trials
    ]
    selector = Selector(candidates, scored, file.metric)

    def describe(member: int) -> dict[str, Any]:
        return {"trial": places[member], "levels": trials[member].levels, "seed": trials[member].seed}

    def appraise(choose: Callable[[int], Blend]) -> tuple[dict[str, Any], HeldOut | None, HeldOut | None]:
        """A way of choosing: its figures, and how it does cross-fitted on val and held out."""
        on_val, fitted = selector.matches(choose(0)), selector.cross_fitted(choose)
        held_out = selector.on_test(choose(0)) if "test" in scored else fitted
        figures = {"metrics": figures_of(on_val, file.metric), "held_out": held_out and held_out.figures}
        return figures | {"thresholds": on_val.thresholds()}, fitted, held_out

    figures, single_fitted, shipped = appraise(selector.best_single)
    winners |= {"best": describe(selector.best_single(0).members[0]) | figures, "shipped": "best"}
    if settings := file.ensemble:
        fixed = _first_seeds(trials, settings)
        choose = cache(
            partial(selector.best_fusion, fixed, settings.weights, settings.iou)
            if fixed and settings.weights
            else partial(selector.best_blend, max_members=settings.max_members, iou=settings.iou)
        )
        blend, (figures, fitted, held_out) = choose(0), appraise(choose)
        winners["ensemble"] = {
            "members": [describe(member) for member in blend.members],
            "weights": list(blend.weights),
            "iou": blend.iou,
            **figures,
            "gain": held_out and shipped and held_out.gain_over(shipped).as_json(),
        }
        latency = sum(outcomes[places[member]].latency_ms or 0 for member in blend.members)
        if len(blend.members) > 1 and fitted and single_fitted and file.search.allows(latency):
            gain = fitted.gain_over(single_fitted)  # on val, so that the test split stays out of every choice
            if selector.sign * gain.value > gain.margin():
                winners["shipped"], shipped = "ensemble", held_out
    return winners | {"baselines": compare_baselines(baselines, scored, file.metric, shipped)}


def _first_seeds(trials: list[Trial], settings: Ensemble) -> tuple[int, ...] | None:
    """With weights given: each recipe's first successful seed. None if a recipe has none, and members are chosen."""
    first_seeds: dict[tuple[int, ...], int] = {}
    for index, trial in enumerate(trials):
        first_seeds.setdefault(trial.arm, index)
    if not settings.weights or len(settings.weights) != len(first_seeds) or len(first_seeds) < 2:
        return None
    return tuple(first_seeds[arm] for arm in sorted(first_seeds))
