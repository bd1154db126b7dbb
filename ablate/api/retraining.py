"""`ablate retrain` and `ablate rollback`: keeping a registered model the best as labelled data arrives."""

import shlex
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ..analysis.gate import Rules
from ..data.arrivals import SETTLE_SECONDS, StillCopyingError
from ..data.gathering import Gathered, Known, gather_settled
from ..data.ledger import HELD_OUT, ledger_of
from ..data.readers.labels import counted
from ..data.resplitting import resplit
from ..data.sources import Source
from ..errors import InputError
from ..records.location import tracking_uri
from ..records.registry import REPLACES, ROLLED_BACK, Registry, Version, open_registry
from ..store.keys import digest
from ..store.medium import BusyError
from ..store.store import Store
from ..study.splits import problem_notes, recorded_splits
from .continuing import check_request, given_sources, write_study
from .deciding import Challenger, Champion, Result, carry_out, contest, deciding, decision_of, gate_of
from .observer import Observer
from .planning import open_store, plan_of, prepared
from .running import run


@dataclass(frozen=True)
class _Request:
    sources: Sequence[Source]
    overrides: Mapping[str, Any]
    address: str | None
    search: int
    margin: float | None
    max_latency_ms: float | None
    retired: Collection[str]
    settle: float
    force: bool


def retrain(
    name: str,
    data: str | Path | Sequence[str | Path | Source],
    *,
    results: str | Path = "results",
    address: str | None = None,
    mlflow: str | None = None,
    set: Mapping[str, Any] | None = None,
    search: int = 1,
    margin: float | None = None,
    max_latency_ms: float | None = None,
    retired: Collection[str] = (),
    settle: float = SETTLE_SECONDS,
    force: bool = False,
    observer: Observer | None = None,
) -> dict[str, Any]:
    """Continues the champion on its own data and `data`, if that holds anything new, and promotes through the gate.

    `search` is a number of learning rates to try. docs/retraining.md describes the rest, and the result.
    """
    check_request(set or {}, search, max_latency_ms, margin=margin, settle=settle)
    request = _Request(given_sources(data), set or {}, address, search, margin, max_latency_ms, retired, settle, force)
    store = open_store(results)
    with open_registry(tracking_uri(store.local_results, mlflow), name) as registry, ExitStack() as stack:
        _champion(registry)
        try:
            stack.enter_context(store.lock(f"models/{digest(name)}/retraining", wait=False))
        except BusyError:
            number = _champion(registry).number
            return asdict(Result(name, "unchanged", "Another retraining is running.", number, number, busy=True))
        return asdict(_retrain(registry, store, request, observer or Observer()))


def rollback(name: str, *, results: str | Path = "results", mlflow: str | None = None) -> dict[str, Any]:
    """Gives the alias back to the version that the champion replaced. The champion's data is not tried again."""
    store = open_store(results)
    with open_registry(tracking_uri(store.local_results, mlflow), name) as registry:
        experiment = Champion.of(registry, _champion(registry)).lineage.about.experiment
        with deciding(store, registry, experiment), TemporaryDirectory() as scratch:
            current = _champion(registry)
            earlier = registry.versions().get(int(current.tags.get(REPLACES, 0)))
            if earlier is None:
                raise InputError(f'Version {current.number} of "{name}" has no earlier champion to go back to.')
            reason = f"Version {earlier.number} is the champion again, in place of version {current.number}."
            result = Result(name, "rolled_back", reason, earlier.number, current.number)
            registry.roll_back(current, earlier, decision_of(result, Path(scratch)), experiment)
    return asdict(result)


def _champion(registry: Registry) -> Version:
    if version := registry.champion():
        return version
    registry.require()
    raise InputError(f'"{registry.name}" has no champion. Run its study again, or give a version that alias in MLflow.')


def _retrain(registry: Registry, store: Store, request: _Request, observer: Observer) -> Result:
    champion = Champion.of(registry, _champion(registry))
    about, number = champion.lineage.about, champion.version.number
    result = Result(registry.name, "unchanged", "", number, number)
    with deciding(store, registry, about.experiment):
        pass  # which tidies up after a kill, also when there is nothing else to do
    try:
        gathered = gather_settled(request.sources, champion.known, request.settle, observer.note)
    except StillCopyingError as error:
        return replace(result, reason=f"Files are still being copied in, such as {error}.", busy=True)
    result = replace(result, changes=gathered.changes)
    if not request.force and (reason := _nothing_to_try(registry, gathered)):
        return replace(result, reason=reason)

    data, notes = resplit(gathered, recorded_splits(store))
    used = data.take(np.flatnonzero([bool(image.split) for image in data.images]))
    held_out = data.take(np.flatnonzero([image.split in HELD_OUT for image in data.images]))
    notes = problem_notes(gathered.data.problems) + notes
    if not request.force and not any(data.images[at].split for at in np.flatnonzero(gathered.changed)):
        return replace(result, reason="Every new image is too like one in the other split to be used.", notes=notes)
    for loss in (loss for loss in gathered.losses(held_out.images) if loss.name not in request.retired):
        raise InputError(f"{loss.text} Give that data with --data, or pass --retired {shlex.quote(loss.name)}.")
    for camera, count in gathered.changes.items():
        observer.note(f"Camera {camera}: {counted(count['new'], 'new image')}, {count['corrected']:,} corrected.")
    for note in notes:
        observer.warn(note)

    limit = request.max_latency_ms or about.max_latency_ms
    study, overrides = write_study(registry, store, champion.lineage, used, request.overrides, request.search, limit)
    results = store.results.address
    summary = run(study, set=overrides, results=results, address=request.address, observer=observer)
    with prepared(study, None, overrides, results, None, False, as_last_run=True) as (maker, _):
        plan, _ = plan_of(maker)
    ledger = ledger_of(data, gathered.source_of.tolist()).after(champion.known.ledger)
    known = Known(gathered.sources, data.classes, ledger)
    challenger = Challenger(plan, summary, known, gathered.key, about.max_latency_ms)
    result = replace(result, outcome="kept", notes=notes)
    if summary["export"] is None:
        causes = [summary.get("export_error"), *(trial["cause"] for trial in summary["trials"]), *summary["notes"][-1:]]
        result = replace(result, reason=f"There is no challenger. {next(filter(None, causes), '')}")
        if summary["best"] or any(trial["status"] in ("failed", "stopped") for trial in summary["trials"]):
            return replace(result, failed=True)  # its cause may pass, so the next run tries again
    else:
        observer.note(f"Comparing with version {number}, on {counted(len(held_out), 'held-out image')}.")
        rules = Rules(summary["metric"], request.margin, limit, challenger.candidates)
        ruling = contest(registry, champion, challenger, held_out, rules)
        outcome = "promoted" if ruling.promote else "kept"
        result = replace(result, outcome=outcome, reason=ruling.reason, gate=gate_of(ruling, rules, challenger))

    with deciding(store, registry, about.experiment):
        if (now := _champion(registry).number) != number:
            reason = f"Version {now} became the champion meanwhile. The next run starts from that one."
            return replace(result, outcome="kept", reason=reason, champion=now)
        now = carry_out(registry, champion, challenger, result, plan.folder / "report.html")
    return replace(result, champion=now, report=f"{results}/{plan.study.name}/decision.html")


def _nothing_to_try(registry: Registry, gathered: Gathered) -> str | None:
    if not gathered.changes:
        return "No image is new, and no label has been corrected."
    if not (decided := registry.decided(gathered.key, undone_too=True)):
        return None
    version, reason = decided
    if version is None:
        return f"A challenger trained on this very data was refused; --force tries again. {reason}"
    fate = "was rolled back" if ROLLED_BACK in version.tags else "is no longer the champion"
    return f"This very data gave version {version.number}, which {fate}; --force tries again."
