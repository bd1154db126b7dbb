"""The charts that cover the whole study: the ladder, accuracy and crowding against latency, and learning curves."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from ..analysis.outcomes import Outcome
from ..study.designs import with_level
from ..study.plan import Plan
from .charts import GAP, Axis, Plot, Series, extent
from .recipes import MAX_MARKED, RecipeRow, Recipes

MAX_CURVES = 60
WIDE_RANGE = 8  # latencies that differ by more get a log scale


@dataclass(frozen=True)
class Step:
    """One bar of the waterfall. The first has no effect, and `start` or `end` is None where trials were lost."""

    row: RecipeRow
    effect: dict[str, Any] | None
    start: float | None
    end: float | None


def waterfall(plan: Plan, recipes: Recipes, effects: list[dict[str, Any]]) -> tuple[list[Step], Axis] | None:
    if plan.study.file.design != "ladder" or not effects or not recipes.ranked:
        return None
    by_arm, metric = {row.outcomes[0].trial.arm: row for row in recipes.rows}, recipes.metric
    steps = [Step(recipes.rows[0], None, None, recipes.rows[0].mean(metric))]
    for ((factor, level),), effect in zip(plan.design.terms(), effects, strict=True):
        (block,) = plan.design.blocks(((factor, level),), by_arm.keys())
        arm = next(arm for arm in block if arm[factor] == level)
        before, after = by_arm[with_level(arm, factor, 0)], by_arm[arm]
        steps.append(Step(after, effect, before.mean(metric), after.mean(metric)))
    return steps, Axis.linear(map(recipes.score, recipes.ranked))


def effect_axis(effects: list[dict[str, Any]]) -> Axis:
    return Axis.linear(
        [0.0, *(effect[end] for effect in effects for end in ("low", "high") if effect[end] is not None)]
    )


def speed_plot(recipes: Recipes, label: str, limit_ms: float | None) -> Plot | None:
    points = {row: (row.latency_ms, recipes.score(row)) for row in recipes.ranked if row.latency_ms}
    if len(points) < 2:
        return None
    front = [row for row in recipes.front if row in points]
    marked = _marked(recipes, list(points))
    dots = [
        Series(
            [points[row]],
            recipes.colour(row) + " efficient" * (row in front),
            f"{row.name} {row.label}",
            recipes.mark(row) * (row in marked),
        )
        for row in sorted(points, key=lambda row: (row in recipes.featured, row in front))
    ]
    x = _latency_axis(extent(dots, 0) + ([limit_ms] if limit_ms else []))
    y = Axis.linear(extent(dots, 1), label)
    # Steps, as no recipe lies on a slope between two others.
    stairs = [corner for a, b in pairwise(points[row] for row in front) for corner in (a, (b[0], a[1]), b)]
    lines = [Series(stairs, "front", "Pareto front")] if stairs else []
    if limit_ms:
        lines.append(Series([(limit_ms, y.low), (limit_ms, y.high)], "limit", "Latency limit", "limit"))
    return Plot(f"{label} against latency", x, y, lines + dots, width=1000, height=380)


def crowd_plot(recipes: Recipes) -> Plot | None:
    """Latency against the number of objects, for the recipes that `speed_plot` names."""
    rows = _marked(recipes, [row for row in recipes.ranked if row.latency_by_objects])
    lines = [
        Series(row.latency_by_objects, f"measured {recipes.colour(row)}", f"{row.name} {row.label}", recipes.mark(row))
        for row in sorted(rows, key=lambda row: row in recipes.featured)
    ]
    if not lines:
        return None
    x = Axis.linear(extent(lines, 0), "Labelled objects in the image", min_step=1)
    y = _latency_axis(extent(lines, 1), from_zero=True)
    right = max(line.mark_width for line in lines) + 2 * GAP
    return Plot("Latency against objects per image", x, y, lines, width=1000, height=380, right=right, in_margin=True)


def _marked(recipes: Recipes, rows: list[RecipeRow]) -> list[RecipeRow]:
    return rows if len(rows) <= MAX_MARKED else [row for row in rows if row in (*recipes.front, *recipes.featured)]


def _latency_axis(times: list[float], from_zero: bool = False) -> Axis:
    """`from_zero` keeps noise from looking like a slope."""
    title = "Latency per image (ms)"
    if max(times) > WIDE_RANGE * min(times):
        return Axis.log(times, f"{title}, log scale")
    return Axis.linear(times + [0.0] * from_zero, title)


def learning_plots(recipes: Recipes, label: str) -> list[Plot]:
    """One line per training: those of the featured recipes, those that went wrong, then as many others as fit."""

    def style(row: RecipeRow, outcome: Outcome) -> str:
        return recipes.colour(row) if outcome.status in ("ok", "stopped") else "lost"

    rows = [*recipes.featured, *(row for row in recipes.rows if row not in recipes.featured)]
    trainings: dict[str, tuple[RecipeRow, Outcome]] = {}
    for row in rows:
        for outcome in row.outcomes:
            trainings.setdefault(outcome.trial.training.key, (row, outcome))
    shown = sorted(trainings.values(), key=lambda pair: style(*pair) == "other")[:MAX_CURVES]
    curves = [(row, outcome, outcome.trial.training.folder.progress().curve) for row, outcome in reversed(shown)]
    plots = []
    for key, title in {f"curve_{recipes.metric}": f"{label} on a validation sample", "loss": "Training loss"}.items():
        series = [
            Series(points, f"thin {style(row, outcome)}", f"{row.name} {row.label}, seed {outcome.trial.seed}")
            for row, outcome, curve in curves
            if (points := [(step["step"], step[key]) for step in curve if key in step])
        ]
        if series:
            values = sorted(extent(series, 1))
            wild = key == "loss" and values[0] > 0 and values[-1] > 20 * values[0]  # as on the way to divergence
            y = Axis.log(values, "Loss, log scale") if wild else Axis.linear(values, "Loss" if key == "loss" else label)
            plots.append(Plot(title, Axis.linear(extent(series, 0), "Epoch", min_step=1), y, series))
    return plots
