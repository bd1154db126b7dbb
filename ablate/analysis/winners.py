"""The summary's `best`, `ensemble`, `fusion`, `shipped` and `baselines`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

from ..boxes.detections import DetectionSet
from ..data.dataset import Dataset
from ..metrics.matches import Matches
from ..recipe import Suppress
from ..study.schema import StudyFile
from ..study.trials import Trial
from .baselines import Baseline, compare_baselines
from .held_out import HeldOut, figures_of
from .intervals import ALPHA
from .outcomes import Outcome
from .selection import Selector
from .trying import Blend, Candidate
from .variants import Changes, augmentations, eligible, latency_limit, suppressions

ONE_STANDARD_ERROR = 0.32  # as a level. Tuning adds no model to run, so it need not win as clearly as fusion

Origin = tuple[int, Changes]  # of a candidate: a trial's place in the summary, and what differs from that trial


@dataclass(frozen=True)
class _Choice:
    """A way of choosing, and how it does."""

    blend: Blend  # what it chooses on all of val
    described: dict[str, Any]
    fitted: HeldOut | None  # on val, cross-fitted
    held_out: HeldOut | None

    def gain_over(self, other: "_Choice") -> dict[str, float] | None:
        return self.held_out.gain_over(other.held_out).as_json() if self.held_out and other.held_out else None

    def beats(self, other: "_Choice", sign: int, alpha: float = ALPHA) -> bool:
        """On val, so that the test split stays out of every choice."""
        if self.blend == other.blend or not (self.fitted and other.fitted):
            return False
        gain = self.fitted.gain_over(other.fitted)
        return sign * gain.value > gain.margin(alpha)


def stored_matches(trial: Trial) -> Matches:
    return Matches.from_arrays(trial.training.folder.store.get_arrays(trial.stages["val"].matches))


def choose_winners(
    outcomes: list[Outcome], scored: dict[str, Dataset], file: StudyFile, baselines: dict[str, Baseline]
) -> dict[str, Any]:
    winners: dict[str, Any] = dict.fromkeys(("best", "ensemble", "fusion", "shipped"))
    winners["held_out_on"] = "test" if "test" in scored else "val, cross-fitted"
    places = eligible(outcomes, file)
    if not places:
        return winners | {"baselines": compare_baselines(baselines, scored, file.metric, None)}
    fixed = _first_seeds([outcomes[place].trial for place in places], file)
    candidates: list[tuple[Origin, Candidate]] = [((place, {}), _trial(outcomes[place])) for place in places]
    if file.ensemble and not fixed:
        candidates += _variants(outcomes, places, file)
    selector = Selector([each for _, each in candidates], scored, file.metric, file.ensemble, latency_limit(file))

    def describe(member: int) -> dict[str, Any]:
        place, changes = candidates[member][0]
        trial = outcomes[place].trial
        return {"trial": place, "levels": trial.levels, "seed": trial.seed, "changes": changes}

    def appraise(choose: Callable[[int], Blend]) -> _Choice:
        blend = choose(0)
        on_val, fitted = selector.matches(blend), selector.cross_fitted(choose)
        thresholds = on_val.thresholds()
        held_out = selector.on_test(blend, thresholds) if "test" in scored else fitted
        described = {
            "members": [describe(member) for member in blend.members],
            "weights": list(blend.weights),
            "iou": blend.iou,
            "calibrations": selector.whole.curves(blend, 0),
            "latency_ms": selector.latency_ms(blend.members),
            "metrics": figures_of(on_val, file.metric),
            "held_out": held_out and held_out.figures,
            "thresholds": thresholds,
        }
        return _Choice(blend, described, fitted, held_out)

    shipped = best = appraise(selector.best_trial)
    figures = {name: best.described[name] for name in ("latency_ms", "metrics", "held_out", "thresholds")}
    winners["best"] = describe(best.blend.members[0]) | figures
    if file.ensemble:
        single = best if fixed else appraise(selector.best_single)
        weights = file.ensemble.weights or ()
        fused = appraise(cache(partial(selector.best_fusion, fixed, weights) if fixed else selector.best_blend))
        sign, is_fusion = selector.whole.sign, len(fused.blend.members) > 1
        fits = selector.fits(fused.blend.members, selector.limit)
        wins = is_fusion and fits and all(fused.beats(other, sign) for other in (single, best))
        shipped = fused if wins else single if single.beats(best, sign, ONE_STANDARD_ERROR) else best
        ensemble = fused if shipped is best else shipped
        winners["ensemble"] = ensemble.described | {"gain": ensemble.gain_over(best)}
        winners["fusion"] = {
            "single": single.described,
            "fused": fused.described if is_fusion else None,
            "gain": fused.gain_over(single) if is_fusion else None,
            "wins": wins,
        }
    winners["shipped"] = "best" if shipped is best else "ensemble"
    return winners | {"baselines": compare_baselines(baselines, scored, file.metric, shipped.held_out)}


def _trial(outcome: Outcome) -> Candidate:
    trial = outcome.trial
    return Candidate(
        trial.stages["val"].candidates,
        trial.training.key,
        trial.detections,
        matches=partial(stored_matches, trial),
        overlap=_overlap(trial.recipe.suppress),
        latency_ms=outcome.latency_ms,
    )


def _variants(outcomes: list[Outcome], places: list[int], file: StudyFile) -> Iterator[tuple[Origin, Candidate]]:
    """The augmentations that have been predicted; and these and the trials' networks, under each suppression."""
    # A network is tuned under the floor and cap of its first trial, and takes that trial's time.
    firsts = {outcomes[place].trial.stages["val"].candidates: place for place in reversed(places)}
    networks: list[tuple[int, Changes, Trial, float]] = [(at, {}, outcomes[at].trial, 1) for at in firsts.values()]
    for each in augmentations(outcomes, file):
        if cost := each.result().get("cost"):
            networks.append((each.place, each.changes, each.trial, cost))
    for place, changes, trial, cost in networks:
        source, own = _trial(outcomes[place]), trial.recipe.suppress
        network = Candidate(
            trial.stages["val"].candidates,
            source.training,
            partial(_unsuppressed, trial),
            own,
            overlap=source.overlap,
            latency_ms=source.latency_ms and source.latency_ms * cost,
        )
        if changes:
            yield (place, changes), network
        for tuning in suppressions(trial):
            suppress = own.but(**{key.removeprefix("suppress."): value for key, value in tuning.items()})
            yield (
                (place, changes | tuning),
                replace(network, suppress=suppress, overlap=_overlap(suppress)),
            )


def _overlap(suppress: Suppress) -> float:
    return 1 if suppress.method == "soft_nms" or suppress.iou is None else suppress.iou


def _unsuppressed(trial: Trial, split: str) -> DetectionSet:
    return DetectionSet.from_arrays(trial.training.folder.store.get_arrays(trial.stages[split].candidates))


def _first_seeds(trials: list[Trial], file: StudyFile) -> tuple[int, ...] | None:
    """With weights given: each recipe's first successful seed. None if a recipe has none, and members are chosen."""
    first_seeds: dict[tuple[int, ...], int] = {}
    for index, trial in enumerate(trials):
        first_seeds.setdefault(trial.arm, index)
    weights = file.ensemble and file.ensemble.weights
    if not weights or len(weights) != len(first_seeds) or len(first_seeds) < 2:
        return None
    return tuple(first_seeds[arm] for arm in sorted(first_seeds))
