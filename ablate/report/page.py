"""Writes `report.html`, one file that opens offline, and its tables in other formats."""

from collections import defaultdict
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jinja2

from ..analysis.outcomes import Outcome
from ..analysis.variants import describe_changes
from ..data.readers.labels import counted
from ..metrics.catalog import metric_named
from ..metrics.diagnosis import ERROR_KINDS
from ..store.files import atomic
from ..study.plan import Plan
from ..study.trials import describe_levels
from . import closeups, plots
from .charts import Axis
from .gallery import compare
from .recipes import RecipeRow, Recipes, shown_level, status_of
from .tables import effects_table, recipes_table

MINUS = "\N{MINUS SIGN}"


def write_report(plan: Plan, outcomes: list[Outcome], summary: dict[str, Any], folder: Path) -> tuple[Path, ...]:
    """Returns the files written, the page first. `outcomes` are in the order of the summary's trials."""
    recipes = Recipes(outcomes, summary)
    texts = {"report.html": environment().get_template("page.jinja").render(_content(plan, recipes, summary))}
    for name, table in {"effects": effects_table(summary), "recipes": recipes_table(recipes)}.items():
        formats = {"csv": table.csv(), "md": table.markdown(), "tex": table.latex()}
        texts |= {f"tables/{name}.{suffix}": text for suffix, text in formats.items()}
    for name, text in texts.items():
        with atomic(folder / name) as partial:
            partial.write_bytes(text.encode(errors="replace"))  # a file's name may hold bytes that are not UTF-8
    return tuple(folder / name for name in texts)


def _content(plan: Plan, recipes: Recipes, summary: dict[str, Any]) -> dict[str, Any]:
    val, label = plan.splits.val, _metric_label(recipes.metric)
    summary = dict.fromkeys(["baselines", "search", "export", "export_error", "bundle", "registered"]) | summary
    divisions = closeups.divisions(val, recipes.metric)
    seen = [closeups.look_at(row, val, divisions) for row in recipes.featured]
    outcomes = [outcome for row in recipes.rows for outcome in row.outcomes]
    return {
        "summary": summary,
        "version": version("ablate"),
        "metric": recipes.metric,
        "label": label,
        "higher_is_better": metric_named(recipes.metric).higher_is_better,
        "recipes": recipes,
        "score_axis": Axis.linear(value for row in recipes.ranked for value in row.values(recipes.metric)),
        "lost": _lost(recipes),
        "waterfall": plots.waterfall(plan, recipes, summary["effects"]),
        "effect_axis": plots.effect_axis,
        "speed": plots.speed_plot(recipes, label, (summary["search"] or {}).get("max_latency_ms")),
        "crowds": plots.crowd_plot(recipes),
        "devices": sorted({outcome.latency_device for outcome in outcomes if outcome.latency_device}),
        "learning": plots.learning_plots(recipes, label),
        "closeups": seen,
        "curves": closeups.curve_plots(seen, recipes),
        "divisions": divisions,
        "error_kinds": {kind: words for kind, words in ERROR_KINDS.items() if kind != "wrong_class" or val.classes[1:]},
        "objects": len(val.objects.flat),
        "gallery": compare(val, seen[:2]) if len(seen) > 1 else [],
    }


def _lost(recipes: Recipes) -> dict[str, dict[str, list[tuple[RecipeRow, int]]]]:
    """The recipe and seed of each trial that did not succeed, by status and then by cause."""
    lost: dict[str, dict[str, list[tuple[RecipeRow, int]]]] = defaultdict(lambda: defaultdict(list))
    for row in recipes.rows:
        for outcome in (outcome for outcome in row.outcomes if outcome.status != "ok"):
            status = status_of(outcome)
            cause = "Run the study to complete it." if status == "not run" else outcome.cause
            lost[status][cause].append((row, outcome.trial.seed))
    return dict(lost)


def environment() -> jinja2.Environment:
    made = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.filters |= {
        "figure": _figure,
        "duration": _duration,
        "level": shown_level,
        "levels": describe_levels,
        "changes": describe_changes,
        "counted": counted,
        "largest_first": lambda effects: sorted(effects, key=lambda effect: -abs(effect["delta"] or 0)),
        "metric_label": _metric_label,
    }
    return made


def _metric_label(name: str) -> str:
    _, slash, class_name = name.partition("/")
    return metric_named(name).label + f" of {class_name}" * bool(slash)


def _figure(value: float | None, spec: str = ".3f") -> str:
    """A zero gets no sign."""
    if value is None:
        return "\N{EN DASH}"
    text = format(value, spec)
    return text.replace("-", MINUS) if text.strip("+-0.") else text.lstrip("+-")


def _duration(seconds: float | None, sign: str = "") -> str:
    if seconds is None:
        return _figure(None)
    if abs(seconds) < 90:
        return f"{_figure(seconds, f'{sign}.0f')} s"
    unit, length = ("min", 60) if abs(seconds) < 5400 else ("h", 3600)
    return f"{_figure(seconds / length, f'{sign}.1f')} {unit}"
