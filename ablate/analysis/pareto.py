"""Accuracy against latency."""

import statistics
from collections import defaultdict

from ..metrics.catalog import metric_named
from ..study.designs import Arm
from .outcomes import Outcome


def pareto_front(outcomes: list[Outcome], metric: str) -> list[int]:
    """The recipes that none beats in both mean score and latency, fastest first, each as its first trial's index."""
    sign = 1 if metric_named(metric).higher_is_better else -1
    arms: dict[Arm, list[int]] = defaultdict(list)
    for place, outcome in enumerate(outcomes):
        if outcome.status == "ok" and outcome.latency_ms is not None:
            arms[outcome.trial.arm].append(place)
    points = sorted(
        (
            outcomes[places[0]].latency_ms,
            -sign * statistics.fmean(outcomes[at].metrics[metric] for at in places),
            places[0],
        )
        for places in arms.values()
    )
    front, least_loss = [], float("inf")
    for _, loss, place in points:
        if loss < least_loss:
            front.append(place)
            least_loss = loss
    return front
