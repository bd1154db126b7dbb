"""`ablate run` and `ablate report`: from a study file to effects, an ensemble, a bundle and a report."""

from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..analysis.baselines import Baseline
from ..analysis.outcomes import Outcome, read_outcomes
from ..analysis.summary import summarise
from ..engine.baselines import baseline_detections
from ..engine.runner import Runner
from ..engine.scoring import score_safely
from ..engine.workspace import Workspace
from ..errors import InputError
from ..privacy import without_credentials
from ..records.location import tracking_uri
from ..records.recorder import Recorder
from ..store.code import code_key
from ..store.files import write_json
from ..store.keys import digest
from ..study.plan import Plan
from ..study.trials import Training
from .observer import Observer
from .planning import notes_on, plan_of, prepared, reasons_to_run
from .progress import Follower
from .shipping import ship

if TYPE_CHECKING:
    from ..search.state import Search

TRAININGS_PER_LANE = 3  # in each round of a search that has to measure latency between rounds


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
    with prepared(study, data, set, Path(results), address, keep_trainings) as (maker, cluster):
        plan, search = plan_of(maker)
        file, reasons = plan.study.file, reasons_to_run(plan, search)
        reused = [training for training in plan.trainings if training not in reasons]
        uri = tracking_uri(plan.store.local_results, file.mlflow.uri, plan.study.folder)
        _announce(plan, search, reasons, observer)
        baselines = baseline_detections(plan)
        plan.record(maker.precision)
        runner = Runner(cluster, Workspace(plan.store, plan.splits, file.metric), plan.study.folder, observer.note)
        with Recorder(plan, uri, observer.warn) as recorder:
            if reasons or (search and search.remaining):
                observer.note(f"Recording to MLflow at {without_credentials(uri)}")
                recorder.started()
            if search:
                _search(search, runner, Follower(file.metric, observer, recorder, {}, search))
            whole = search.confirmations if search else plan.trials
            runner.run(whole, Follower(file.metric, observer, recorder, runner.pending(whole)))
            plan.notes.extend(runner.time(plan.trials))
            outcomes, summary = _conclude(plan, search, baselines)
            counts = {"run": len(plan.trainings) - len(reused), "reused": len(reused)}
            summary = {"trainings": counts} | summary | {"mlflow": without_credentials(uri)}
            summary |= ship(runner, plan, summary)
            recorder.concluded(outcomes, summary, _publish(plan, outcomes, summary))
    return summary


def report(
    study: str | Path,
    *,
    data: str | Path | None = None,
    set: Mapping[str, Any] | None = None,
    results: str | Path = "results",
    keep_trainings: bool = False,
) -> Path:
    """Writes the report from what the store holds now, also while the study runs. It trains nothing."""
    with prepared(study, data, set, Path(results), None, keep_trainings, as_last_run=True) as (maker, _):
        plan, search = plan_of(maker)
        for trial in plan.trials:
            score_safely(Workspace(plan.store, plan.splits, plan.study.file.metric), trial)
        outcomes, summary = _conclude(plan, search, baseline_detections(plan))
        if all(outcome.status == "stopped" for outcome in outcomes):
            raise InputError(
                f"{study}: none of its trials has a result in {results}. Give the same --data, --set and --results as "
                "to `ablate run`, or wait for a training to end."
            )
        return _write_report(plan, outcomes, summary | {"export": None})[0]


def _announce(plan: Plan, search: "Search | None", reasons: dict[Training, str], observer: Observer) -> None:
    for note in notes_on(plan):
        observer.warn(note)
    work = f"Trainings to run: {len(reasons)}; reused: {len(plan.trainings) - len(reasons)}."
    more = f" The search proposes up to {search.to_propose} more." if search and search.to_propose else ""
    observer.note(f"{plan.study.name}: {len(plan.trials)} trials. {work}{more}")
    for reason in [reason for reason in dict.fromkeys(reasons.values()) if reason != "new"][:5]:
        observer.note(f"Why: {reason}")


def _search(search: "Search", runner: Runner, follower: Follower) -> None:
    while search.remaining:
        placement = runner.placement(search.widths)
        if search.settings.times_trials:
            search.round_size = TRAININGS_PER_LANE * placement.concurrent
        runner.feed(search, placement, follower)
        if search.settings.times_trials:
            runner.time(search.plan.trials)
        search.conclude_finished()
        search.save()
    search.confirm_if_ended()


def _conclude(
    plan: Plan, search: "Search | None", baselines: dict[str, Baseline]
) -> tuple[list[Outcome], dict[str, Any]]:
    outcomes = read_outcomes(plan.trials)
    summary = summarise(plan, outcomes, baselines)
    if search:
        from ..search.findings import describe_search

        fresh = [outcome for outcome in outcomes if outcome.trial in search.confirmations]
        summary["search"] = describe_search(search, search.winner(), fresh)
    return outcomes, summary


def _publish(plan: Plan, outcomes: list[Outcome], summary: dict[str, Any]) -> tuple[Path, ...]:
    """Saves the summary and the report, and adds the report's path to the summary."""
    written = _write_report(plan, outcomes, summary)
    summary["report"] = str(written[0])
    write_json(saved := plan.folder / "summary.json", summary)
    return saved, *written


def _write_report(plan: Plan, outcomes: list[Outcome], summary: dict[str, Any]) -> tuple[Path, ...]:
    """The page comes first. Nothing is written while the files show this very summary."""
    record = f"reports/{plan.study.name}.json"
    key = digest(
        {name: part for name, part in summary.items() if name != "trainings"},
        version("ablate"),
        code_key("ablate.report.page"),
    )
    last = plan.store.get(record) or {"key": None, "files": []}
    written = tuple(plan.folder / name for name in last["files"])
    if last["key"] != key or not all(path.exists() for path in written):
        from ..report.page import write_report

        written = tuple(
            sorted(write_report(plan, outcomes, summary, plan.folder), key=lambda path: path.suffix != ".html")
        )
        plan.store.put(record, {"key": key, "files": [path.relative_to(plan.folder).as_posix() for path in written]})
    return written
