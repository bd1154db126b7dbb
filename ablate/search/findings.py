"""The summary's `search`: what it spent, who won, and how the winner did on fresh seeds."""

from typing import Any

import numpy as np

from ..analysis.held_out import HeldOut
from ..analysis.intervals import Estimate, Noise
from ..analysis.outcomes import Outcome
from ..analysis.winners import stored_matches
from .state import Search


def describe_search(search: Search, winner: Outcome | None, fresh: list[Outcome]) -> dict[str, Any]:
    attempts, metric = search.attempts.values(), search.plan.study.file.metric
    return {
        "trainings": len(attempts),
        "from_store": sum(not attempt.charged for attempt in attempts),
        "stopped_early": sum(attempt.stopped for attempt in attempts),
        "epochs": sum(len(attempt.training.folder.progress().curve) for attempt in attempts if attempt.charged),
        "used_up": search.used_up,
        "max_latency_ms": search.settings.latency_limit,
        "winner": winner and {"levels": winner.trial.levels, "searched": winner.metrics[metric]},
        "confirmed": _confirmed(search, [outcome for outcome in fresh if outcome.status == "ok"], len(fresh)),
    }


def _confirmed(search: Search, succeeded: list[Outcome], tried: int) -> dict[str, Any] | None:
    if not succeeded:
        return None
    scored, metric = search.plan.splits.scored, search.plan.study.file.metric
    split = "test" if "test" in scored else "val"
    data = scored[split]
    trials = [outcome.trial for outcome in succeeded]
    parts = [(None, trial.detections(split), stored_matches(trial).thresholds()) for trial in trials]
    values = np.array([HeldOut.of(data, [part], metric).values for part in parts])
    seeds = len(succeeded)
    by_seed = Noise(float(values[:, 0].var(ddof=1)) / seeds, seeds - 1) if seeds > 1 else Noise()
    mean = Estimate(float(values[:, 0].mean()), Noise.of_draws(values[:, 1:].mean(axis=0), data.group_ids), by_seed)
    return {"seeds": seeds, "lost": tried - seeds, "mean": mean.value, "low": mean.low, "high": mean.high, "on": split}
