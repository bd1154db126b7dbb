"""Remembers what a local MLflow database was last told. While neither changes, a rerun need not load MLflow."""

from typing import Any

from ..store.keys import digest
from ..study.plan import Plan
from .entries import VERSION, trial_identity
from .location import sqlite_path


class Receipt:
    def __init__(self, plan: Plan, summary: dict[str, Any], uri: str) -> None:
        self._store, self._name, self._database = plan.store, f"receipts/{plan.study.name}.json", sqlite_path(uri)
        told = {name: part for name, part in summary.items() if name != "trainings"}
        file, identities = plan.study.file, [trial_identity(trial) for trial in plan.trials]
        settings = file.mlflow.model_dump(), file.search.latency_limit, file.ensemble and file.ensemble.model_dump()
        self._key = digest(told, identities, settings, uri, VERSION)

    def answer(self) -> dict[str, Any] | None:
        """What `keep` was given, if it still holds. A server cannot show that nobody has changed its runs."""
        last = self._store.get(self._name) if self._database else None
        return last["answer"] if last and (last["key"], last["database"]) == (self._key, self._stamp()) else None

    def keep(self, answer: dict[str, Any]) -> None:
        if self._database:
            self._store.put(self._name, {"key": self._key, "database": self._stamp(), "answer": answer})

    def _stamp(self) -> list[list[int]]:
        files = [self._database, self._database.with_name(f"{self._database.name}-wal")] if self._database else []
        return [[facts.st_size, facts.st_mtime_ns] for facts in (file.stat() for file in files if file.exists())]
