"""`ablate clean`: frees what no study needs. Registered models hold copies of their own."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..errors import InputError, suggest
from ..store.files import PARTIAL
from ..store.location import open_store
from ..store.medium import BusyError, Listed
from ..store.store import Store
from ..store.trainings import TrainingFolder, is_checkpoint, key_of
from ..study.plan import RECORDS, record_name
from .status import status_name

CLEANING = "clean"  # a lock that a study takes while it registers what it needs
REMADE_FROM_WEIGHTS = ("candidates", "detections", "scores", "latency", "exports", "tracks")
ABANDONED_SECONDS = 3600


@dataclass
class _Needs:
    trainings: set[str] = field(default_factory=set)
    unfinished: set[str] = field(default_factory=set)  # those that a rerun would continue
    files: set[str] | None = field(default_factory=set)  # None: some study does not say, so all are kept


def clean(*, results: str | Path = "results", forget: Sequence[str] = (), dry_run: bool = False) -> dict[str, Any]:
    """A study needs what its last run used. `forget` names studies that need nothing any more."""
    store = open_store(results)
    if not _studies(store):
        raise InputError(f"{store.results.address}: no study has run there. Point --results at a results folder.")
    with store.lock(CLEANING), ExitStack() as held:
        studies = _studies(store)
        for name in set(forget) - set(studies):
            raise InputError(f"--forget {name}: no such study. {suggest(name, studies)}")
        for name in studies:
            try:
                held.enter_context(store.lock(record_name(name), wait=False))
            except BusyError:
                raise InputError(f'The study "{name}" is running. Clean when it has ended.') from None
        kept = [name for name in studies if name not in forget]
        listing, needs = store.listing(), _needs_of(store, kept)
        doomed = {name: kind for name, facts in listing.items() if (kind := _unneeded(store, name, facts, needs))}
        if not dry_run:
            records = [name for study in forget for name in (record_name(study), status_name(study))]
            # Endings first: a kill midway must leave no training that is finished, and has no weights.
            for name in [*records, *sorted(doomed, key=lambda name: not name.endswith("/ending.json"))]:
                store.remove(name)
            store.medium.tidy()
    freed: Counter[str] = Counter()
    for name, kind in doomed.items():
        freed[kind] += listing[name].size
    return {
        "dry_run": dry_run,
        "studies": kept,
        "trainings_removed": len({key_of(name) for name, kind in doomed.items() if kind == "trainings"}),
        "freed_bytes": freed.total(),
        "freed": dict(freed),
        "kept_bytes": sum(facts.size for facts in listing.values()) - freed.total(),
    }


def _studies(store: Store) -> list[str]:
    return [name.removeprefix(f"{RECORDS}/").removesuffix(".json") for name in store.names(RECORDS)]


def _needs_of(store: Store, studies: list[str]) -> _Needs:
    needs = _Needs()
    for name in studies:
        record = store.get(record_name(name)) or {}
        summary = store.results.get(f"{name}/summary.json") or {}  # of the last run that reached its end
        attempts = [
            each for journal in filter(None, map(store.get, record.get("journals", ()))) for each in journal["attempts"]
        ]
        own = {*record.get("needed", ()), *record["trainings"].values(), *(each.get("training") for each in attempts)}
        own.discard(None)
        needs.unfinished |= own - {each["stopped"] for each in attempts}
        needs.trainings |= own | {trial["training"] for trial in summary.get("trials", ())}
        needs.files = None if needs.files is None or "files" not in record else needs.files | set(record["files"])
    pending = list(needs.trainings)
    while pending:
        manifest = TrainingFolder(store, pending.pop()).manifest() or {}
        if (start := manifest.get("start")) and start not in needs.trainings:
            needs.trainings.add(start)
            pending.append(start)
    return needs


def _unneeded(store: Store, name: str, facts: Listed, needs: _Needs) -> str | None:
    """The kind of waste that this file is, if any. What this does not know is kept."""
    folder = name.partition("/")[0]
    if PARTIAL in name or folder in ("probes", "smoke"):
        return "leftovers" if time.time() - facts.changed_at > ABANDONED_SECONDS else None
    if folder == "trainings":
        if name.endswith("/alias.json"):
            return None if (store.get(name) or {}).get("key") in needs.trainings else "leftovers"
        if key_of(name) not in needs.trainings:
            return "trainings"
        return "checkpoints" if is_checkpoint(name) and key_of(name) not in needs.unfinished else None
    if folder in REMADE_FROM_WEIGHTS and needs.files is not None and name.removesuffix(".failure") not in needs.files:
        return "detections"
    return None
