"""Prints a study's summary, and its plan."""

import shlex
import statistics
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path
from typing import Any

from rich import filesize

from ..analysis.variants import describe_member
from ..metrics.catalog import metric_named
from ..records.location import sqlite_path
from ..study.factors import level_text
from ..study.trials import describe_levels
from .output import out, printable
from .tables import duration, figure, new_table

MAX_ROWS = 20
_STYLES = {"better": "green", "worse": "red", "dead": "dim"}


def print_summary(summary: dict[str, Any], results: Path) -> None:
    _print_recipes(summary)
    _print_effects(summary)
    if race := summary.get("convergence"):
        _print_convergence(race, summary["metric"])
    lost = Counter(
        (trial["status"], trial["cause"]) for trial in summary["trials"] if trial["status"] not in ("ok", "stopped")
    )
    for (status, cause), count in list(lost.items())[:MAX_ROWS]:
        first = next(trial for trial in summary["trials"] if (trial["status"], trial["cause"]) == (status, cause))
        others = f" and {count - 1} more" if count > 1 else ""
        _line(f"{status.capitalize()}: {_name(first)}{others}. {cause}", "red")
    for note in summary["notes"]:
        _line(f"Note: {note}")
    if search := summary.get("search"):
        _print_search(search, summary["metric"])
    if summary["best"]:
        _print_winners(summary)
    if summary["export"]:
        _print_bundle(summary["export"], summary.get("bundle"), _shipped_title(summary))
    if registered := summary.get("registered"):
        name, version = registered["name"], registered["version"]
        if version is None:
            _line(f"Version {registered['champion']} stays the champion of {name}. {registered['reason']}")
        else:
            _line(f"Registered as models:/{name}{'@champion' if version == registered['champion'] else f'/{version}'}")
    _line(f"Report: {summary['report']}")
    option = "" if results == Path("results") else f" --results {shlex.quote(str(results))}"
    in_results = sqlite_path(summary["mlflow"]) == results.expanduser().resolve() / "mlflow.db"
    _line(f"Compare the runs in MLflow: {f'ablate ui{option}' if in_results else summary['mlflow']}")


def print_plan(plan: dict[str, Any]) -> None:
    facts = list(dict.fromkeys(name for detail in plan["details"] for name in detail["facts"]))[:1]
    table = new_table("training", ">trials", *(f">{name.replace('_', ' ')}" for name in facts), "action", "why")
    for detail in plan["details"][: 5 * MAX_ROWS]:
        figures = [figure(detail["facts"].get(name), ".2f") for name in facts]
        table.add_row(detail["label"], str(detail["trials"]), *figures, detail["action"], detail["reason"])
    out.print(table)
    for note in plan["notes"]:
        _line(f"Note: {note}")
    counts, cost = plan["trainings"], plan["estimate"]
    _line(f"\n{plan['name']}: {plan['trials']} trials. Trainings to run: {counts['run']}; reused: {counts['reused']}.")
    if cost["seconds"] and cost["disk_bytes"]:
        disk = filesize.decimal(cost["disk_bytes"])
        _line(f"Roughly {duration(cost['seconds'])} and {disk}, judging by {cost['basis']}.")


def print_smoke(result: dict[str, Any]) -> None:
    failed = [trial for trial in result["trials"] if trial["status"] != "ok"]
    for trial in failed[:MAX_ROWS]:
        _line(f"{trial['status'].capitalize()}: {describe_levels(trial['levels'])}. {trial['cause']}", "red")
    _line(f"{len(result['trials']) - len(failed)} of {len(result['trials'])} recipes ran to the end. Nothing was kept.")


def print_exported(made: dict[str, Any]) -> None:
    metric = made["metric"]
    _line(_member_names(made))
    held_out = f", and {figure(made['held_out'][metric])} on {made['held_out_on']}" if made["held_out"] else ""
    _line(f"In the study it scores {metric} {figure(made['metrics'][metric])} on val{held_out}.")
    for note in made["notes"]:
        _line(f"Note: {note}")
    _print_bundle(made["export"], made["bundle"], "it")


def _print_bundle(folder: str, bundle: dict[str, Any] | None, title: str) -> None:
    _line(f"Exported {title}: {folder}")
    if not bundle:
        return
    for precision, check in bundle["checks"].items():
        lost, speed = check["trial_ap"] - check["bundle_ap"], check["latency"]
        _line(
            f"In {precision} it loses {lost:z.4f} AP, matches {check['matched']:.1%} of the study's boxes, and takes "
            f"{speed['ms']:.1f} ms ({speed['provider']}, {speed['device']}).",
            "dim",
        )


def _member_names(winner: dict[str, Any]) -> str:
    """One line for each."""
    names = [describe_member(member) for member in winner["members"]]
    weighted = (f"{weight:g} x {name}" for weight, name in zip(winner["weights"], names, strict=True))
    return "\n".join(weighted if names[1:] else names)


def _print_recipes(summary: dict[str, Any]) -> None:
    metric = summary["metric"]
    shown = list(dict.fromkeys([metric, "ap50"]))
    recipes = defaultdict(list)
    for trial in (trial for trial in summary["trials"] if trial["status"] != "stopped"):
        recipes[describe_levels(trial["levels"])].append(trial)

    def mean(trials: list[dict[str, Any]], name: str) -> float | None:
        values = [trial["metrics"][name] for trial in trials if trial["status"] == "ok"]
        return statistics.fmean(values) if values else None

    rows = list(recipes.items())
    if summary["design"] == "ladder":
        rows = rows[:1] + [(_step(below[1][0], row[1][0]), row[1]) for below, row in pairwise(rows)]
    elif len(rows) > MAX_ROWS:
        sign = -1 if metric_named(metric).higher_is_better else 1
        rows = sorted(rows, key=lambda row: (mean(row[1], metric) is None, sign * (mean(row[1], metric) or 0)))
    shown_rows = rows if summary["design"] == "ladder" else rows[:MAX_ROWS]
    table = new_table("recipe", ">seeds ok", *(f">{name}" for name in shown), ">ms")
    for label, trials in shown_rows:
        succeeded = f"{sum(trial['status'] == 'ok' for trial in trials)}/{len(trials)}"
        latency = next((trial["latency_ms"] for trial in trials if trial["latency_ms"]), None)
        table.add_row(label, succeeded, *(figure(mean(trials, name)) for name in shown), figure(latency, ".0f"))
    which = f"The best {MAX_ROWS} of {len(rows)} recipes" if len(rows) > len(shown_rows) else "Recipes"
    cap = max((trial["max_boxes"] for trial in summary["trials"]), default=0)
    _line(f"\n{which}, on {summary['data']['images']['val']} validation images (up to {cap} boxes each)", "bold")
    out.print(table)


def _print_effects(summary: dict[str, Any]) -> None:
    clear = [effect for effect in summary["interactions"] if effect["verdict"] != "unclear"]
    if not summary["effects"]:
        return
    table = new_table("factor", "change", ">effect", ">95% interval", "verdict", ">ms")
    advice: dict[str, list[str]] = defaultdict(list)
    for effect in summary["effects"] + clear[:MAX_ROWS]:
        if isinstance(effect["factor"], list):
            factor, change = " with ".join(effect["factor"]), " with ".join(map(level_text, effect["level"]))
        else:
            factor, change = effect["factor"], f"{level_text(effect['baseline'])} > {level_text(effect['level'])}"
        style, latency = _STYLES.get(effect["verdict"]), figure(effect["cost"]["latency_ms"], "+z.0f")
        table.add_row(
            factor, change, figure(effect["delta"], "+.3f"), _interval(effect), effect["verdict"], latency, style=style
        )
        if effect["advice"]:
            advice[effect["advice"]].append(f"{factor}={level_text(effect['level'])}")
    _line(f"\nEffects on {metric_named(summary['metric']).label}", "bold")
    out.print(table)
    if len(summary["effects"]) > 1:
        _line("Verdicts allow for the number of comparisons, so they ask more than the intervals do.", "dim")
    for text, levels in advice.items():
        _line(f"{', '.join(levels)}: {text}", "dim")
    if summary["aliases"]:
        _line(f"Interactions are aliased in {len(summary['aliases'])} groups, which summary.json lists.", "dim")


def _print_convergence(race: dict[str, Any], metric: str) -> None:
    table = new_table("recipe", f">epochs to {race['target']:.3f}", ">mean over epochs", ">its sd over seeds")
    for row in race["recipes"][:MAX_ROWS]:
        figures = figure(row["curve_mean"]), figure(row["curve_mean_sd"])
        table.add_row(describe_levels(row["levels"]), str(row["epochs_to_target"] or "never"), *figures)
    _line(f"\nSpeed of convergence, by {metric} on a sample of the validation images", "bold")
    out.print(table)
    if not any(row["epochs_to_target"] for row in race["recipes"]):
        _line("No recipe has learnt enough for a race. Train for longer, or on more images.", "dim")


def _print_search(search: dict[str, Any], metric: str) -> None:
    spent = f"{search['trainings']} trainings, {search['stopped_early']} stopped early, {search['epochs']} epochs"
    _line(f"\nSearch: {spent}{'; the space is used up' if search['used_up'] else ''}", "bold")
    if winner := search["winner"]:
        _line(f"Winner: {describe_levels(winner['levels'])}, with {metric} {winner['searched']:.3f} on val.")
    if fresh := search["confirmed"]:
        interval = f"{fresh['low']:.3f} to {fresh['high']:.3f}"
        _line(f"On {fresh['seeds']} fresh seeds it scores {fresh['mean']:.3f} ({interval}) on {fresh['on']}.")
        if fresh["lost"]:
            _line(f"{fresh['lost']} more fresh seeds did not succeed, and are not in that figure.", "red")


def _print_winners(summary: dict[str, Any]) -> None:
    metric, fusion = summary["metric"], summary.get("fusion") or {}
    shown = list(dict.fromkeys([metric, "ap50"]))
    table = new_table("", "trials", f">val {metric}", *(f">held-out {name}" for name in shown), ">ms")
    rows = {"best": (summary["best"], _name(summary["best"]))}
    if fusion and fusion["single"]["members"][0]["changes"]:
        rows["tuned"] = (fusion["single"], _member_names(fusion["single"]))
    if fusion.get("fused"):
        rows["ensemble"] = (fusion["fused"], _member_names(fusion["fused"]))
    rows |= {baseline["name"]: (baseline, "(baseline)") for baseline in summary["baselines"]}
    for title, (winner, names) in rows.items():
        held_out = [figure((winner["held_out"] or {}).get(name)) for name in shown]
        latency = figure(winner.get("latency_ms"), ".0f")
        table.add_row(title, printable(names), figure(winner["metrics"][metric]), *held_out, latency)
    _line(f"\nWhat to ship (held-out figures are from {summary['held_out_on']})", "bold")
    out.print(table)
    if gain := fusion.get("gain"):
        verdict = "It clearly won on val." if fusion["wins"] else "It did not clearly win on val, so use one model."
        change = f"{gain['delta']:+.3f} ({_interval(gain)})"
        _line(f"Held out, against the best single model, fusion changes {metric} by {change}. {verdict}")
    elif fusion and not fusion["fused"]:
        _line("No fusion beat the best single model.")
    for baseline in (baseline for baseline in summary["baselines"] if baseline["gain"]):
        gain = baseline["gain"]
        _line(f"Against {baseline['name']}, the winner changes {metric} by {gain['delta']:+.3f} ({_interval(gain)}).")


def _shipped_title(summary: dict[str, Any]) -> str:
    if summary["shipped"] == "best":
        return "the best trial"
    return "the ensemble" if summary["ensemble"]["members"][1:] else "the tuned model"


def _step(below: dict[str, Any], trial: dict[str, Any]) -> str:
    return "+ " + describe_levels(
        {name: level for name, level in trial["levels"].items() if below["levels"][name] != level}
    )


def _interval(effect: dict[str, Any]) -> str:
    return "" if effect["delta"] is None else f"{effect['low']:+.3f} to {effect['high']:+.3f}"


def _name(trial: dict[str, Any]) -> str:
    return f"{describe_levels(trial['levels'])}, seed {trial['seed']}"


def _line(text: str, style: str | None = None) -> None:
    out.print(printable(text), style=style, soft_wrap=True)
