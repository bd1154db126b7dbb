"""`ablate export`: another trial of a study that has run, or its best under another budget or precision."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..analysis.outcomes import Outcome, read_outcomes
from ..analysis.variants import latency_limit
from ..analysis.winners import choose_winners
from ..engine import exporting
from ..engine.runner import Runner
from ..engine.workspace import Workspace
from ..errors import InputError, suggest
from ..study.factors import level_text
from ..study.plan import Plan
from ..study.schema import validate
from ..study.shipping_settings import Ensemble, Export
from .adapting import refuse_given
from .planning import plan_of, prepared
from .publishing import upload
from .shipping import describe_bundle, prepare_variants, shipment_of


def export(
    study: str | Path,
    output: str | Path | None = None,
    *,
    trial: int | None = None,
    where: Mapping[str, Any] | None = None,
    max_members: int | None = None,
    max_latency_ms: float | None = None,
    precision: str | None = None,
    max_loss: float | None = None,
    data: str | Path | None = None,
    set: Mapping[str, Any] | None = None,
    results: str | Path = "results",
    address: str | None = None,
    keep_trainings: bool = False,
    note: Callable[[str], None] = lambda text: None,
) -> dict[str, Any]:
    """Trains nothing. `trial` is an index into the summary's trials; `where` names levels, and perhaps a `seed`.

    Without `output`, the bundle goes beside the study's own, under a name that says what was asked for.
    """
    budget = _given(max_members=max_members, max_latency_ms=max_latency_ms)
    format_ = _given(precision=precision, max_loss=max_loss)
    one_trial = trial is not None or bool(where)
    if one_trial and max_members is not None:
        raise InputError("--trial and --where export one trial, so --max-members has no effect. Leave it out.")
    with prepared(study, data, set, results, address, keep_trainings, as_last_run=True) as (maker, cluster):
        refuse_given(maker.study, "`ablate export`")
        plan, _ = plan_of(maker)
        file = plan.study.file
        ensemble = file.ensemble or (Ensemble(max_members=1, augment=0) if budget else None)
        ensemble = ensemble and validate(Ensemble, dict(ensemble) | budget, _option)
        if ensemble and (max_members is not None or one_trial):
            ensemble = ensemble.but(weights=None)
        settings = validate(Export, dict(file.export or Export()) | format_, _option)
        if max_latency_ms or one_trial:  # what is asked for now replaces the search's limit
            file = file.but(search=file.search.but(max_latency_ms=max_latency_ms, min_fps=None))
        file = file.but(ensemble=None if one_trial else ensemble, export=settings)
        plan = replace(plan, study=replace(plan.study, file=file))
        outcomes = _chosen(plan, read_outcomes(plan.trials), trial, where or {})
        runner = Runner(cluster, Workspace(plan.store, plan.splits, file.metric), plan.study.folder, note, plan.trials)
        prepare_variants(runner, plan)
        winners = choose_winners(outcomes, plan.splits.scored, file, {})
        if winners["best"] is None:
            fastest = min(
                (each.latency_ms for each in outcomes if each.status == "ok" and each.latency_ms), default=None
            )
            fix = (
                f"The fastest takes {fastest:.1f} ms." if fastest else "None has been timed: run the study to its end."
            )
            raise InputError(f"No trial is within {latency_limit(file):g} ms per image. {fix}")
        words = [f"trial-{winners['best']['trial']}"] * one_trial + [f"{max_members}-members"] * bool(max_members)
        words += [f"{max_latency_ms or 0:g}ms"] * bool(max_latency_ms) + [settings.precision] * bool(precision)
        folder = Path(output).expanduser().resolve() if output else plan.folder / "-".join(["export", *words])
        shipment = shipment_of(plan, winners, folder)
        bundle = exporting.export(runner, shipment)
        if output is None:
            upload(plan, [path for path in folder.rglob("*") if path.is_file()])
    winner = winners[winners["shipped"]]
    return {
        "export": str(folder) if output else f"{plan.store.results.address}/{plan.study.name}/{folder.name}",
        "metric": file.metric,
        "members": winner.get("members") or [{name: winner[name] for name in ("trial", "levels", "seed", "changes")}],
        "weights": shipment.weights,
        **{name: winner[name] for name in ("latency_ms", "metrics", "held_out")},
        "held_out_on": winners["held_out_on"],
        "bundle": describe_bundle(bundle),
        "notes": plan.notes,
    }


def _given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def _option(location: tuple[str | int, ...]) -> str:
    return f"--{location[0]}".replace("_", "-")


def _chosen(plan: Plan, outcomes: list[Outcome], place: int | None, where: Mapping[str, Any]) -> list[Outcome]:
    """The outcomes, with those that were not asked for set aside."""
    if all(each.status == "stopped" for each in outcomes):
        raise InputError(
            f"{plan.study.name}: none of its trials has a result in {plan.store.results.address}. Give the same "
            "--data, --set and --results as to `ablate run`."
        )
    if place is not None and not 0 <= place < len(outcomes):
        raise InputError(f"--trial {place}: the trials count from 0 to {len(outcomes) - 1}, as in summary.json.")
    known = [{"seed": each.trial.seed, **each.trial.levels} for each in outcomes]
    asked = [index for index in range(len(outcomes)) if place in (None, index)]
    for name, level in where.items():
        if name not in known[0]:
            raise InputError(f"--where {name}: the study has no such factor. {suggest(name, known[0])}")
        levels = {index: level_text(known[index].get(name)) for index in asked}
        asked = [index for index in asked if levels[index] == level_text(level)]
        if not asked:
            hint = suggest(level_text(level), dict.fromkeys(levels.values()))
            raise InputError(f"--where {name}={level_text(level)}: no such trial. {hint}")
    if all(outcomes[index].status != "ok" for index in asked):
        first = outcomes[asked[0]]
        raise InputError(f"{first.trial.label} cannot be exported: its status is {first.status}. {first.cause}")
    kept = frozenset(asked)
    return [each if index in kept else replace(each, status="stopped") for index, each in enumerate(outcomes)]
