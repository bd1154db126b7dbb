"""`ablate run`: from a study file to effects, an ensemble and a bundle."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..analysis.outcomes import read_outcomes
from ..analysis.summary import summarise
from ..engine.exporting import Shipment, export_bundle
from ..engine.runner import Runner
from ..engine.stages import Workspace, describe
from ..engine.timing import measure_latencies, untimed
from ..records.location import tracking_uri, without_credentials
from ..records.recorder import Recorder
from ..store.files import write_json
from ..study.plan import Plan
from ..study.settings import flatten
from ..study.trials import Trial
from .observer import Observer
from .planning import planned, problem_notes
from .progress import Follower


def run(
    study: str | Path,
    *,
    data: str | Path | None = None,
    set: Mapping[str, Any] | None = None,
    results: str | Path = "results",
    address: str | None = None,
    keep_trainings: bool = False,
    observer: Observer | None = None,
) -> dict[str, Any]:
    """Computes whatever the results folder lacks for this study, and returns the summary.

    `study` is a file or the name of a shipped study. `set` overrides its keys, as in `{"train.epochs": 2}`.
    """
    observer = observer or Observer()
    with planned(study, data, set, Path(results), address, keep_trainings) as (plan, cluster):
        file, root = plan.study.file, plan.store.root.parent
        uri = tracking_uri(root, file.mlflow.uri, plan.study.folder)
        counts = _announce(plan, observer)
        plan.record()
        runner = Runner(cluster, Workspace(plan.store, plan.splits, file.metric), plan.study.folder)
        with Recorder(plan, uri, observer.warn) as recorder:
            if pending := runner.pending(plan.trials):
                observer.note(f"Recording to MLflow at {without_credentials(uri)}")
                recorder.started()
            runner.run(plan.trials, Follower(pending, file.metric, observer, recorder))
            _time(runner, plan.trials, observer)
            outcomes = read_outcomes(plan.trials)
            summary = {"trainings": counts} | summarise(plan, outcomes) | {"mlflow": without_credentials(uri)}
            summary |= _export(runner, plan, summary, observer)
            saved = root / file.name / "summary.json"
            write_json(saved, summary)
            recorder.concluded(outcomes, summary, (saved,))
    return summary


def _announce(plan: Plan, observer: Observer) -> dict[str, int]:
    for note in problem_notes(plan.splits.whole.problems) + plan.notes:
        observer.warn(note)
    reasons = plan.reasons()
    counts = {"run": len(reasons), "reused": len(plan.trainings) - len(reasons)}
    observer.note(
        f"{plan.study.name}: {len(plan.trials)} trials. Trainings to run: {counts['run']}; reused: {counts['reused']}."
    )
    for reason in [reason for reason in dict.fromkeys(reasons.values()) if reason != "new"][:5]:
        observer.note(f"Why: {reason}")
    return counts


def _time(runner: Runner, trials: list[Trial], observer: Observer) -> None:
    if arms := untimed(runner.work, [outcome.trial for outcome in read_outcomes(trials) if outcome.status == "ok"]):
        observer.note("Measuring latency.")
        runner.call(measure_latencies, arms)


def _export(runner: Runner, plan: Plan, summary: dict[str, Any], observer: Observer) -> dict[str, Any]:
    if plan.study.file.export is None or summary["best"] is None:
        return {"export": None}
    winner = summary[summary["shipped"]]
    trials = [plan.trials[member["trial"]] for member in winner.get("members", [winner])]
    card = {
        "study": plan.study.name,
        "data": summary["data"],
        "members": [{"levels": t.levels, "seed": t.seed, "settings": flatten(t.recipe)} for t in trials],
        "val": winner["metrics"],
        "held_out": winner["held_out"],
        "held_out_on": summary["held_out_on"],
    }
    folder = plan.store.root.parent / plan.study.name / "model"
    shipment = Shipment(trials, winner.get("weights", [1]), winner.get("iou"), card, folder)
    if not shipment.is_in_place(runner.work):
        observer.note("Exporting, and checking the bundle against its trial.")
        try:
            runner.call(export_bundle, shipment)
        except Exception as error:  # the conclusions hold without a bundle, and must not be lost with it
            return {"export": None, "export_error": describe(error)}
    return {"export": str(folder)}
