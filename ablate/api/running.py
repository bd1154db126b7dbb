"""`ablate run` and `ablate report`: from a study file to effects, an ensemble, a bundle and a report."""

from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..analysis.baselines import Baseline
from ..analysis.outcomes import Outcome, read_outcomes
from ..analysis.summary import summarise
from ..engine.detectors import GivenRunner
from ..engine.in_job import refuse_temporary
from ..engine.runner import Runner
from ..engine.scoring import score_safely
from ..engine.workspace import Workspace
from ..errors import InputError
from ..privacy import without_credentials
from ..records.location import sqlite_path, tracking_uri
from ..records.receipt import Receipt
from ..records.recorder import Recorder
from ..s3 import is_s3
from ..store.medium import BusyError
from ..study.given import is_given
from ..study.plan import Plan, record_name
from ..study.trials import Training
from .cleaning import CLEANING
from .observer import Observer
from .planning import notes_on, plan_of, prepared, reasons_to_run
from .progress import Follower
from .publishing import publish, upload, write_report
from .registering import register_winner
from .shipping import baselines_of, prepare_variants, ship
from .status import StatusWriter
from .tracking_studies import ship_tracker, tracked_baselines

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
    if not is_s3(results):
        refuse_temporary(Path(results), f"--results {results}", "Give s3://BUCKET/FOLDER, or an absolute shared path.")
    with prepared(study, data, set, results, address, keep_trainings) as (maker, cluster), ExitStack() as held:
        plan, search = plan_of(maker)
        uri, baselines = _tracking_uri(plan, observer), baselines_of(plan)
        try:
            held.enter_context(plan.store.lock(record_name(plan.study.name), wait=False))
        except BusyError:
            observer.note(f"{plan.study.name} is being run by another process. Waiting for it to end.")
            held.enter_context(plan.store.lock(record_name(plan.study.name)))
            plan, search = plan_of(maker)
        record = partial(plan.record, maker.precision, journal=search.journal if search else "")
        with plan.store.lock(CLEANING):
            reasons = reasons_to_run(plan, search)  # from the last run's record
            record(ended=False)
        reused = len(plan.trainings) - len(reasons)
        observer = held.enter_context(StatusWriter(plan.store, plan.study.name, reused, observer))
        _announce(plan, search, reasons, observer)
        work = Workspace(plan.store, plan.splits, plan.study.file.metric)
        runner = Runner(cluster, work, plan.study.folder, observer.note, search.examples if search else plan.trials)
        if is_given(plan.study):
            runner = GivenRunner(cluster, plan, observer.note)
        recorder = held.enter_context(Recorder(plan, uri, observer.warn))
        if trains := reasons or (search and search.remaining):
            observer.note(f"Recording to MLflow at {without_credentials(uri)}")
            recorder.started()
        _compute(plan, search, runner, observer, recorder)
        outcomes, summary = _conclude(plan, search, baselines)
        counts = {"run": len(plan.trainings) - reused, "reused": reused}
        summary = {"trainings": counts} | summary | {"mlflow": without_credentials(uri)}
        summary |= ship_tracker(plan, summary) | ({} if is_given(plan.study) else ship(runner, plan, summary))
        record(others=runner.served, ended=summary["best"] is not None)
        receipt = Receipt(plan, summary, uri)
        known = None if trains else receipt.answer()
        summary |= (registered := known or register_winner(plan, summary, uri, observer))
        files = publish(plan, outcomes, summary)
        if not known and recorder.concluded(outcomes, summary, files) and "register_error" not in registered:
            receipt.keep(registered)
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
    with prepared(study, data, set, results, None, keep_trainings, as_last_run=True) as (maker, _):
        plan, search = plan_of(maker)
        for trial in plan.trials:
            score_safely(Workspace(plan.store, plan.splits, plan.study.file.metric), trial)
        outcomes, summary = _conclude(plan, search, baselines_of(plan))
        if all(outcome.status == "stopped" for outcome in outcomes):
            raise InputError(
                f"{study}: none of its trials has a result in {results}. Give the same --data, --set and --results as "
                "to `ablate run`, or wait for a training to end."
            )
        written = write_report(plan, outcomes, summary | {"export": None})
        upload(plan, written)
        return written[0]


def _tracking_uri(plan: Plan, observer: Observer) -> str:
    configured = plan.study.file.mlflow.uri
    uri = tracking_uri(plan.store.local_results, configured, plan.study.folder)
    if database := sqlite_path(uri):
        refuse_temporary(database, f"MLflow's {database.name}", "Give a server's address, or an absolute path.")
        if plan.store.is_remote and database.parent == plan.store.local_results:
            observer.warn(
                f"MLflow's runs and registry stay on this machine, in {database}. To share them, set "
                "MLFLOW_TRACKING_URI to a server."
            )
    return uri


def _compute(plan: Plan, search: "Search | None", runner: Runner, observer: Observer, recorder: Recorder) -> None:
    metric = plan.study.file.metric
    if search:
        _search(search, runner, Follower(metric, observer, recorder, {}, search))
    whole = search.confirmations if search else plan.trials
    pending = runner.pending(whole)
    runner.run(whole, Follower(metric, observer, recorder, pending), pending)
    plan.notes.extend(runner.time(plan.trials))
    recorder.progressed([trial for own in pending.values() for trial in own], finished=True)  # with their latencies
    prepare_variants(runner, plan)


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
    summary = summarise(plan, outcomes, tracked_baselines(plan, baselines))
    if search:
        from ..search.findings import describe_search

        fresh = [outcome for outcome in outcomes if outcome.trial in search.confirmations]
        summary["search"] = describe_search(search, search.winner(), fresh)
    return outcomes, summary
