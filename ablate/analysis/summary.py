"""A study's conclusions, as the JSON that docs/results.md describes."""

import os
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

from ..metrics.catalog import metric_named
from ..store.code import code_key
from ..store.keys import digest, digest_arrays
from ..store.store import Store
from ..study.factors import Factor
from ..study.plan import Plan
from ..study.trials import describe_levels
from .baselines import Baseline
from .contrasts import Observation, Observations
from .convergence import convergence
from .effects import Effect, Judge
from .intervals import group_draws
from .outcomes import Outcome
from .pareto import pareto_front
from .variants import augmentations, describe_changes
from .winners import choose_winners, stored_matches

_TOO_SLOW = "No trial is within the latency limit. Search smaller inputs or backbones, or raise the limit."


def summarise(plan: Plan, outcomes: list[Outcome], baselines: dict[str, Baseline] | None = None) -> dict[str, Any]:
    baselines = baselines or {}
    file, splits = plan.study.file, plan.splits
    trials = [describe_outcome(outcome) for outcome in outcomes]
    inputs = digest(
        trials,
        [[stages.metrics for stages in outcome.trial.stages.values()] for outcome in outcomes],
        [split.group_ids.tolist() for split in splits.scored.values()],
        [file.metric, file.design, file.ensemble and file.ensemble.model_dump(), sorted(plan.inert)],
        {name: [digest_arrays(found.to_arrays()) for found in each.values()] for name, each in baselines.items()},
        file.search.latency_limit,
        [[each.record, each.result()] for each in augmentations(outcomes, file)],
        code_key(__name__),
    )
    conclusions = _stored(
        plan.store,
        f"conclusions/{inputs}.json",
        lambda: _effects(plan, outcomes) | choose_winners(outcomes, splits.scored, file, baselines),
    )
    too_slow = conclusions["best"] is None and any(outcome.status == "ok" for outcome in outcomes)
    names = [factor.name for factor in plan.study.factors]
    return {
        "name": file.name,
        "design": file.design,
        "metric": file.metric,
        "data": {
            "classes": [category.name for category in splits.whole.classes],
            "images": {name: len(splits.whole.split(name)) for name in ("train", *splits.scored)},
            "val_groups": int(splits.val.group_ids.max()) + 1,
        },
        "trials": trials,
        **conclusions,
        "convergence": file.convergence and convergence(outcomes, file.metric, file.convergence),
        "pareto": pareto_front(outcomes, file.metric),
        "aliases": [[[names[a], names[b]] for a, b in group] for group in plan.design.aliases()],
        "left_out": [asdict(each) for each in plan.left_out],
        "notes": plan.notes + _warnings(outcomes) + _lost_augmentations(plan, outcomes) + [_TOO_SLOW] * too_slow,
    }


def describe_outcome(outcome: Outcome) -> dict[str, Any]:
    trial = outcome.trial
    return {
        "levels": trial.levels,
        "seed": trial.seed,
        "status": outcome.status,
        "cause": outcome.cause,
        "metrics": outcome.metrics,
        "max_boxes": trial.recipe.suppress.max_boxes,
        "training": trial.training.key,
        "train_seconds": outcome.train_seconds,
        "latency_ms": outcome.latency_ms,
        "latency_device": outcome.latency_device,
        "latency_by_objects": outcome.latency_by_objects,
    }


def _stored(store: Store, name: str, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    if not store.has(name):
        store.put(name, compute())
    return store.get(name) or {}


def _effects(plan: Plan, outcomes: list[Outcome]) -> dict[str, Any]:
    if not plan.design.terms():
        return {"effects": [], "interactions": []}
    metric, group_ids = plan.study.file.metric, plan.splits.val.group_ids
    weights = group_draws(group_ids)
    one_device = len({outcome.latency_device for outcome in outcomes} - {None}) == 1

    def observe(outcome: Outcome) -> Observation:
        trial = outcome.trial
        return Observation(
            trial.arm,
            trial.seed,
            trial.training.variant.training,
            outcome.metrics[metric],
            stored_matches(trial).resampled(metric, weights),
            outcome.fingerprint,
            outcome.train_seconds,
            outcome.latency_ms if one_device else None,
        )

    with ThreadPoolExecutor(os.cpu_count()) as threads:  # the scorer releases the GIL
        observations = list(threads.map(observe, [outcome for outcome in outcomes if outcome.status == "ok"]))
    lost = [outcome.trial.arm for outcome in outcomes if outcome.status not in ("ok", "stopped")]
    seeds, direction = len(plan.study.file.seeds), metric_named(metric).higher_is_better
    effects = Judge(plan.design, Observations(observations, group_ids), seeds, direction, lost, plan.inert).effects()
    factors = plan.study.factors
    return {
        "effects": [_describe_effect(effect, factors) for effect in effects if len(effect.term) == 1],
        "interactions": [_describe_effect(effect, factors) for effect in effects if len(effect.term) > 1],
    }


def _describe_effect(effect: Effect, factors: tuple[Factor, ...]) -> dict[str, Any]:
    """For an interaction, `factor`, `level` and `baseline` are lists of two."""
    names = {
        "factor": [factors[factor].name for factor, _ in effect.term],
        "level": [factors[factor].levels[level].name for factor, level in effect.term],
        "baseline": [factors[factor].levels[0].name for factor, _ in effect.term],
    }
    estimate = effect.estimate
    return {
        **{key: values[0] if len(values) == 1 else values for key, values in names.items()},
        "delta": estimate and estimate.value,
        "low": estimate and estimate.low,
        "high": estimate and estimate.high,
        "verdict": effect.verdict,
        "p": effect.p_value,
        "advice": effect.advice,
        "cost": {"latency_ms": effect.latency_ms, "train_seconds": effect.train_seconds},
    }


def _warnings(outcomes: list[Outcome]) -> list[str]:
    cut_short: dict[str, int] = defaultdict(int)
    fingerprints: dict[str, list[str]] = defaultdict(list)
    for outcome in outcomes:
        for key, images in outcome.limits.items():
            cut_short[key] = max(cut_short[key], images)
        if outcome.status == "ok":
            fingerprints[describe_levels(outcome.trial.levels)].append(outcome.fingerprint)
    notes = [f"{key} cut off confident boxes on up to {n} images. Raise it." for key, n in cut_short.items() if n]
    if repeated := [label for label, seen in fingerprints.items() if len(set(seen)) < len(seen)]:
        cause = "Does the trainer use its seed? A method that draws nothing at random need not."
        notes.append(f"Different seeds gave identical detections ({repeated[0]}). {cause}")
    return notes


def _lost_augmentations(plan: Plan, outcomes: list[Outcome]) -> list[str]:
    causes = {each.result().get("cause"): each for each in augmentations(outcomes, plan.study.file)}
    return [
        f"{each.source.label}, {describe_changes(each.changes)}, failed and is no candidate for the ensemble. {cause}"
        for cause, each in causes.items()
        if cause
    ]
