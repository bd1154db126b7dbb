"""How each trial ended, read from the store."""

from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Literal

from ..study.trials import Training, Trial

Status = Literal["ok", "failed", "diverged", "collapsed", "stopped"]

# A seed has collapsed when its AP50 is under this share of its recipe's best seed, and that one did learn.
COLLAPSED_SHARE = 0.25
LEARNED_AP50 = 0.1


@dataclass(frozen=True)
class Outcome:
    trial: Trial
    status: Status
    cause: str = ""
    metrics: dict[str, float] = field(default_factory=dict)  # on val
    fingerprint: str = ""  # of the detections
    limits: dict[str, int] = field(default_factory=dict)  # images on which each limit cut off confident boxes
    train_seconds: float | None = None
    latency_ms: float | None = None
    latency_device: str | None = None
    latency_by_objects: list[dict[str, float]] = field(default_factory=list)  # `objects` per image, and `ms`


def read_outcome(trial: Trial) -> Outcome:
    """Of one trial by itself, which cannot show a collapse."""
    folder, stages = trial.training.folder, trial.stages["val"]
    ending = folder.ending()
    if scored := folder.store.get(stages.metrics):
        timing = folder.store.get(stages.latency) or {}
        seconds = ending.seconds if ending else None
        return Outcome(
            trial,
            "ok",
            "",
            scored["metrics"],
            scored["detections"],
            scored["limits"],
            seconds,
            timing.get("ms"),
            timing.get("device"),
            timing.get("by_objects", []),
        )
    if ending and ending.status == "diverged":
        return Outcome(trial, "diverged", ending.cause, train_seconds=ending.seconds)
    if unscored := folder.store.get(f"{stages.metrics}.failure"):
        return Outcome(trial, "failed", unscored["cause"])
    if failure := folder.failure():
        return Outcome(trial, "failed", failure.cause)
    return Outcome(trial, "stopped", "It was stopped before its last epoch.")


def read_outcomes(trials: list[Trial]) -> list[Outcome]:
    outcomes = [read_outcome(trial) for trial in trials]
    reached: dict[Training, float] = defaultdict(float)  # at its best, so that a poor threshold is no collapse
    best_seed: dict[str, float] = defaultdict(float)
    for outcome in outcomes:
        training, ap50 = outcome.trial.training, outcome.metrics.get("ap50", 0.0)
        reached[training] = max(reached[training], ap50)
        best_seed[training.variant.training] = max(best_seed[training.variant.training], ap50)

    def judged(outcome: Outcome) -> Outcome:
        own, best = reached[outcome.trial.training], best_seed[outcome.trial.training.variant.training]
        if outcome.status == "ok" and best >= LEARNED_AP50 and own < COLLAPSED_SHARE * best:
            return replace(
                outcome, status="collapsed", cause=f"AP50 is {own:.3f}, where another seed reached {best:.3f}."
            )
        if outcome.status == "ok" and own == 0:
            return replace(outcome, status="collapsed", cause="It found no object. Train longer, or change train.lr.")
        return outcome

    return [judged(outcome) for outcome in outcomes]
