"""`ablate export`: another trial of a study that has run, or its best under another budget or precision."""

import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..analysis.outcomes import Outcome, read_outcomes
from ..analysis.variants import latency_limit
from ..analysis.winners import choose_winners
from ..deploy.bundle import MANIFEST, Bundle
from ..engine import exporting
from ..engine.runner import Runner
from ..engine.workspace import Workspace
from ..errors import InputError, suggest
from ..s3 import is_s3
from ..store.store import Store
from ..study.document import parse_document
from ..study.factors import level_text
from ..study.plan import Plan
from ..study.schema import validate
from ..study.shipping_settings import Ensemble, Export
from ..study.tracking import is_tracked
from .adapting import refuse_given
from .planning import plan_of, prepared
from .shipping import describe_bundle, over_budget, prepare_variants, shipment_of


def export(
    study: str | Path,
    output: str | Path | None = None,
    *,
    trial: int | None = None,
    where: Mapping[str, Any] | None = None,
    max_members: int | None = None,
    max_latency_ms: float | None = None,
    fused: bool = False,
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
    if fused and (one_trial or max_members == 1):
        raise InputError("--fused needs several members, but --trial, --where and --max-members 1 export one.")
    with prepared(study, data, set, results, address, keep_trainings, as_last_run=True) as (maker, cluster):
        refuse_given(maker.study, "`ablate export`")
        plan, _ = plan_of(maker)
        file = plan.study.file
        ensemble = validate(Ensemble, dict(file.ensemble or Ensemble()) | budget, _option)
        settings = validate(Export, dict(file.export or Export()) | format_, _option)
        if max_members:
            ensemble = ensemble.but(weights=None)
        if max_latency_ms or one_trial:  # what is asked for now replaces the search's limit
            file = file.but(search=file.search.but(max_latency_ms=max_latency_ms, min_fps=None))
        fuses = (file.ensemble or max_members) and not one_trial and not is_tracked(plan.study)
        file = file.but(ensemble=ensemble if fuses else None, export=settings)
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
        if fused:
            if not (fusion := winners["fusion"] and winners["fusion"]["fused"]):
                raise InputError(f"--fused: {_why_unfused(plan)}")
            winners |= {"shipped": "ensemble", "ensemble": fusion}
        words = [f"trial-{winners['best']['trial']}"] * one_trial + [f"{max_members}-members"] * bool(max_members)
        words += [f"{max_latency_ms or 0:g}ms"] * bool(max_latency_ms) + [settings.precision] * bool(precision)
        name = "-".join(["export", *words, *["fused"] * fused])
        place = str(output) if output else f"{plan.store.results.address}/{plan.study.name}/{name}"
        shipment = shipment_of(plan, winners, None if is_s3(place) else Path(place).expanduser().resolve())
        bundle = _export_to_s3(runner, shipment, Store(place)) if is_s3(place) else exporting.export(runner, shipment)
    winner = winners[winners["shipped"]]
    return {
        "export": Store(place).address if is_s3(place) else str(shipment.folder),
        "metric": file.metric,
        "members": winner.get("members") or [{name: winner[name] for name in ("trial", "levels", "seed", "changes")}],
        "weights": shipment.weights,
        **{name: winner[name] for name in ("latency_ms", "metrics", "held_out")},
        "held_out_on": winners["held_out_on"],
        "bundle": describe_bundle(bundle),
        "notes": plan.notes + over_budget(bundle, plan),
    }


def _why_unfused(plan: Plan) -> str:
    if is_tracked(plan.study):
        return "a tracking study has no ensemble. Leave it out."
    if plan.study.file.ensemble is None:
        return "the study has `ensemble: false`. Add --max-members."
    return "on val, no fusion within the budget beats the best single model. Leave it out, or run more seeds."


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
        spellings = _spellings(level)
        asked = [index for index in asked if levels[index] in spellings]
        if not asked:
            hint = suggest(level_text(level), dict.fromkeys(levels.values()))
            raise InputError(f"--where {name}={level_text(level)}: no such trial. {hint}")
    if all(outcomes[index].status != "ok" for index in asked):
        first = outcomes[asked[0]]
        raise InputError(f"{first.trial.label} cannot be exported: its status is {first.status}. {first.cause}")
    kept = frozenset(asked)
    return [each if index in kept else replace(each, status="stopped") for index, each in enumerate(outcomes)]


def _spellings(level: Any) -> list[str]:
    """A level may be written as the summary prints it, or as the study file has it: `320x240` or `[320, 240]`."""
    spellings = [level_text(level)]
    with suppress(InputError):  # a level's name need not be YAML
        spellings.append(level_text(parse_document(spellings[0], "--where").value))
    return spellings


def _export_to_s3(runner: Runner, shipment: exporting.Shipment, target: Store) -> Bundle:
    before = list(target.medium.listing(""))  # with no waiting, so that a wrong address or key is told at once
    exporting.refuse_occupied(target.address, before)
    with tempfile.TemporaryDirectory() as scratch:
        bundle = exporting.export(runner, replace(shipment, folder=Path(scratch)))
        for name in sorted(before, key=lambda name: name != MANIFEST):
            if exporting.is_ours(name.partition("/")[0]):
                target.remove(name)
        made = Store(Path(scratch))
        for name in sorted(made.names(), key=lambda name: (name == MANIFEST, not name.startswith("network"))):
            target.write(name, made.read(name))
    return bundle
