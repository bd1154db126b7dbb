"""A study's trials, gathered by recipe, and the few recipes that the report looks at closely."""

import statistics
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ..analysis.outcomes import Outcome
from ..metrics.catalog import metric_named
from ..study.factors import level_text
from ..study.trials import describe_levels

MAX_FEATURED = 4
MAX_MARKED, MAX_MARK_LENGTH = 12, 24  # recipes that a chart names, and characters in a name
MAX_SPELLED_OUT = 3  # with more factors, a recipe is named by how it differs from the reference


@dataclass(eq=False)
class RecipeRow:
    number: int  # from 1, in the order of the design
    levels: dict[str, Any]
    outcomes: list[Outcome] = field(default_factory=list)
    label: str = ""

    @property
    def name(self) -> str:
        return f"#{self.number}"

    @property
    def succeeded(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.status == "ok"]

    @property
    def lost(self) -> str:
        """Such as `1 diverged, 2 not run`."""
        counts = Counter(status_of(outcome) for outcome in self.outcomes if outcome.status != "ok")
        return ", ".join(f"{count} {status}" for status, count in counts.items())

    def values(self, metric: str) -> list[float]:
        return [outcome.metrics[metric] for outcome in self.succeeded if metric in outcome.metrics]

    def mean(self, metric: str) -> float | None:
        return _mean(self.values(metric))

    def spread(self, metric: str) -> float | None:
        values = self.values(metric)
        return statistics.stdev(values) if len(values) > 1 else None

    @property
    def latency_ms(self) -> float | None:
        return _mean(outcome.latency_ms for outcome in self.succeeded)

    @property
    def latency_by_objects(self) -> list[tuple[float, float]]:
        """Objects per image, and milliseconds. The seeds share one measurement."""
        return [(each["objects"], each["ms"]) for outcome in self.succeeded[:1] for each in outcome.latency_by_objects]

    @property
    def train_seconds(self) -> float | None:
        return _mean(outcome.train_seconds for outcome in self.succeeded)


class Recipes:
    def __init__(self, outcomes: list[Outcome], summary: dict[str, Any]) -> None:
        self.metric, design = summary["metric"], summary["design"]
        by_levels: dict[str, RecipeRow] = {}
        self.of_trial: list[RecipeRow] = []
        for outcome in outcomes:
            levels = outcome.trial.levels
            row = by_levels.setdefault(repr(levels), RecipeRow(len(by_levels) + 1, levels))
            row.outcomes.append(outcome)
            self.of_trial.append(row)
        self.rows = list(by_levels.values())
        self.factors = list(dict.fromkeys(name for row in self.rows for name in row.levels))
        self.reference = None  # what the others are measured against; a search has none
        if design == "leave_one_out":
            self.reference = max(self.rows, key=lambda row: row.outcomes[0].trial.arm)
        elif design != "search":
            self.reference = self.rows[0]
        self.reference_role = "full recipe" if design == "leave_one_out" else "baseline"
        self.are_named = len(self.factors) == 1 and len(self.rows) <= MAX_MARKED  # in charts, by their one level
        self._is_ladder = design == "ladder"
        for row in self.rows:
            row.label = self._label(row)
        sign = -1 if metric_named(self.metric).higher_is_better else 1
        self.ranked = sorted((row for row in self.rows if row.succeeded), key=lambda row: sign * self.score(row))
        self.best = self.of_trial[summary["best"]["trial"]] if summary["best"] else None
        self.front = [self.of_trial[index] for index in summary.get("pareto") or ()]
        wanted = [self.best, self.reference, *self.front[:1], *self.ranked]
        self.featured = [row for row in dict.fromkeys(wanted) if row and row.succeeded][:MAX_FEATURED]

    def score(self, row: RecipeRow) -> float:
        return statistics.fmean(row.values(self.metric))

    @property
    def best_first(self) -> list[RecipeRow]:
        return self.ranked + [row for row in self.rows if not row.succeeded]

    def colour(self, row: RecipeRow) -> str:
        """A class of the style sheet, the same in every chart."""
        return f"c{self.featured.index(row)}" if row in self.featured else "other"

    def mark(self, row: RecipeRow) -> str:
        """What a chart writes beside it: its number, and its level too where one short word tells it from the rest."""
        level = shown_level(row.levels[self.factors[0]]) if self.are_named else ""
        return f"{row.name} {level}" if 0 < len(level) <= MAX_MARK_LENGTH else row.name

    def roles(self, row: RecipeRow) -> list[str]:
        holders = {"winner": self.best, self.reference_role: self.reference}
        return [role for role, holder in holders.items() if holder is row and len(self.rows) > 1]

    def _label(self, row: RecipeRow) -> str:
        levels = {name: shown_level(level) for name, level in row.levels.items()}
        if self.reference is None or row is self.reference or len(self.factors) <= MAX_SPELLED_OUT:
            return describe_levels(levels)
        changed = {name: level for name, level in levels.items() if row.levels[name] != self.reference.levels[name]}
        if self._is_ladder and len(changed) > 1:
            return f"all steps up to {describe_levels(dict([changed.popitem()]))}"
        return f"{self.reference_role} with {describe_levels(changed)}"

    def shared_levels(self, members: list[dict[str, Any]]) -> dict[str, Any]:
        """Those on which all the members of the shipped model agree."""
        return {
            name: level
            for name, level in members[0]["levels"].items()
            if all(name in member["levels"] and member["levels"][name] == level for member in members)
            and not any(name in member["changes"] for member in members)
        }


def shown_level(level: Any) -> str:
    """A search draws floats of 17 digits."""
    return f"{level:.4g}" if isinstance(level, float) and len(repr(level)) > 10 else level_text(level)


def status_of(outcome: Outcome) -> str:
    never_began = outcome.status == "stopped" and not outcome.trial.training.folder.progress().curve
    return "not run" if never_began else outcome.status


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None
