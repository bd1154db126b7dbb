"""Prints a study's summary, and its plan."""

import shlex
import statistics
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from ..metrics.catalog import metric_named
from ..study.study import level_text
from ..study.trials import describe_levels
from .output import out
from .tables import figure, new_table

MAX_ROWS = 20
_STYLES = {"better": "green", "worse": "red", "dead": "dim"}


def print_summary(summary: dict[str, Any], results: Path) -> None:
    _print_recipes(summary)
    _print_effects(summary)
    lost = Counter((trial["status"], trial["cause"]) for trial in summary["trials"] if trial["status"] != "ok")
    for (status, cause), count in list(lost.items())[:MAX_ROWS]:
        first = next(trial for trial in summary["trials"] if (trial["status"], trial["cause"]) == (status, cause))
        others = f" and {count - 1} more" if count > 1 else ""
        _line(f"{status.capitalize()}: {_name(first)}{others}. {cause}", "red")
    for note in summary["notes"]:
        _line(f"Note: {note}")
    if summary["best"]:
        _print_winners(summary)
    if summary["export"]:
        _line(f"Exported the {'ensemble' if summary['shipped'] == 'ensemble' else 'best trial'}: {summary['export']}")
    option = "" if results == Path("results") else f" --results {shlex.quote(str(results))}"
    _line(f"Compare the runs in MLflow: ablate ui{option}")


def print_plan(plan: dict[str, Any]) -> None:
    facts = list(dict.fromkeys(name for detail in plan["details"] for name in detail["facts"]))[:1]
    table = new_table("training", ">trials", *(f">{name.replace('_', ' ')}" for name in facts), "action", "why")
    for detail in plan["details"][: 5 * MAX_ROWS]:
        figures = [figure(detail["facts"].get(name), ".2f") for name in facts]
        table.add_row(detail["label"], str(detail["trials"]), *figures, detail["action"], detail["reason"])
    out.print(table)
    for note in plan["notes"]:
        _line(f"Note: {note}")
    counts = plan["trainings"]
    _line(f"\n{plan['name']}: {plan['trials']} trials. Trainings to run: {counts['run']}; reused: {counts['reused']}.")


def _print_recipes(summary: dict[str, Any]) -> None:
    metric = summary["metric"]
    shown = list(dict.fromkeys([metric, "ap50"]))
    recipes = defaultdict(list)
    for trial in summary["trials"]:
        recipes[describe_levels(trial["levels"])].append(trial)

    def mean(trials: list[dict[str, Any]], name: str) -> float | None:
        values = [trial["metrics"][name] for trial in trials if trial["status"] == "ok"]
        return statistics.fmean(values) if values else None

    rows = list(recipes.items())
    if len(rows) > MAX_ROWS:
        sign = -1 if metric_named(metric).higher_is_better else 1
        rows = sorted(rows, key=lambda row: (mean(row[1], metric) is None, sign * (mean(row[1], metric) or 0)))
    table = new_table("recipe", ">seeds ok", *(f">{name}" for name in shown), ">ms")
    for label, trials in rows[:MAX_ROWS]:
        succeeded = f"{sum(trial['status'] == 'ok' for trial in trials)}/{len(trials)}"
        latency = next((trial["latency_ms"] for trial in trials if trial["latency_ms"]), None)
        table.add_row(label, succeeded, *(figure(mean(trials, name)) for name in shown), figure(latency, ".0f"))
    which = f"The best {MAX_ROWS} of {len(rows)} recipes" if len(rows) > MAX_ROWS else "Recipes"
    cap = max(trial["max_boxes"] for trial in summary["trials"])
    _line(f"\n{which}, on {summary['data']['images']['val']} validation images (up to {cap} boxes each)", "bold")
    out.print(table)


def _print_effects(summary: dict[str, Any]) -> None:
    clear = [effect for effect in summary["interactions"] if effect["verdict"] != "unclear"]
    if not summary["effects"]:
        return
    table = new_table("factor", "change", ">effect", ">95% interval", "verdict")
    advice: dict[str, list[str]] = defaultdict(list)
    for effect in summary["effects"] + clear[:MAX_ROWS]:
        if isinstance(effect["factor"], list):
            factor, change = " with ".join(effect["factor"]), " with ".join(map(level_text, effect["level"]))
        else:
            factor, change = effect["factor"], f"{level_text(effect['baseline'])} > {level_text(effect['level'])}"
        style = _STYLES.get(effect["verdict"])
        table.add_row(factor, change, figure(effect["delta"], "+.3f"), _interval(effect), effect["verdict"], style=style)
        if effect["advice"]:
            advice[effect["advice"]].append(f"{factor}={level_text(effect['level'])}")
    _line(f"\nEffects on {metric_named(summary['metric']).label}", "bold")
    out.print(table)
    for text, levels in advice.items():
        _line(f"{', '.join(levels)}: {text}", "dim")
    if summary["aliases"]:
        _line(f"Interactions are aliased in {len(summary['aliases'])} groups, which summary.json lists.", "dim")


def _print_winners(summary: dict[str, Any]) -> None:
    metric, ensemble = summary["metric"], summary["ensemble"]
    shown = list(dict.fromkeys([metric, "ap50"]))
    table = new_table("", "trials", f">val {metric}", *(f">held-out {name}" for name in shown))
    rows = {"best": (summary["best"], _name(summary["best"]))}
    if ensemble:
        members = zip(ensemble["weights"], ensemble["members"], strict=True)
        rows["ensemble"] = (ensemble, "\n".join(f"{weight:g} x {_name(member)}" for weight, member in members))
    for title, (winner, names) in rows.items():
        held_out = [figure((winner["held_out"] or {}).get(name)) for name in shown]
        table.add_row(title, names, figure(winner["metrics"][metric]), *held_out)
    _line(f"\nWhat to ship (held-out figures are from {summary['held_out_on']})", "bold")
    out.print(table)
    if ensemble and len(ensemble["members"]) > 1 and (gain := ensemble["gain"]):
        verdict = (
            "It ships." if summary["shipped"] == "ensemble" else "It did not clearly win on val, so one model ships."
        )
        _line(f"Held out, fusion changes {metric} by {gain['delta']:+.3f} ({_interval(gain)}). {verdict}")
    elif ensemble and len(ensemble["members"]) == 1:
        _line("No fusion beat the best trial.")


def _interval(effect: dict[str, Any]) -> str:
    return "" if effect["delta"] is None else f"{effect['low']:+.3f} to {effect['high']:+.3f}"


def _name(trial: dict[str, Any]) -> str:
    return f"{describe_levels(trial['levels'])}, seed {trial['seed']}"


def _line(text: str, style: str | None = None) -> None:
    out.print(text, style=style, soft_wrap=True)
