"""`ablate status`. A running study keeps a small file in the store up to date, and any machine can read it."""

import socket
import threading
import time
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from ..errors import InputError, suggest
from ..privacy import describe
from ..store.files import encode_json
from ..store.location import open_store
from ..store.store import Store
from .observer import Observer, TrainingRow

BEAT_SECONDS = 3
SILENT_SECONDS = 60  # leaves room for clocks that differ
MAX_LISTED = 100  # running trainings, and failed ones
_FOLDER = "status"


def status(study: str | Path | None = None, *, results: str | Path = "results") -> dict[str, Any]:
    """Progress, failures and time left of one study, by its name or file, or of all in `results`."""
    store = open_store(results)
    known = statuses(store)
    if not known:
        raise InputError(f"{store.results.address}: no study has run there. Point --results at a results folder.")
    name = None if study is None else _name_of(study)
    if name is not None and name not in known:
        raise InputError(f'{store.results.address} has no study "{name}". {suggest(name, known)}')
    return {"studies": [each for each in known.values() if name in (None, each["name"])]}


def statuses(store: Store) -> dict[str, dict[str, Any]]:
    found = {}
    for document in filter(None, map(store.get, store.names(_FOLDER))):
        if document["state"] == "running" and time.time() - document["updated_at"] > SILENT_SECONDS:
            document |= {"state": "lost", "seconds_left": None}
        found[document["name"]] = document
    return found


def status_name(study: str) -> str:
    return f"{_FOLDER}/{study}.json"


def _name_of(study: str | Path) -> str:
    if not Path(study).is_file():
        return str(study)
    from ..study.study import study_name

    return study_name(Path(study))


class StatusWriter(Observer):
    """Passes everything on to the caller's observer."""

    def __init__(self, store: Store, study: str, reused: int, inner: Observer) -> None:
        self._store, self._study, self._reused, self._inner = store, study, reused, inner
        self._rows: list[TrainingRow] = []
        self._total, self._step = 0, ""
        self._seconds_left: float | None = None
        self._ended = threading.Event()
        self._beating = threading.Thread(target=self._beat, daemon=True)

    def __enter__(self) -> Self:
        self._write("running")
        self._beating.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._ended.set()
        self._beating.join()
        self._step, self._seconds_left = describe(error) if isinstance(error, Exception) else "", None
        self._write("finished" if error is None else "failed" if isinstance(error, Exception) else "interrupted")

    def note(self, message: str) -> None:
        self._step = message
        self._inner.note(message)

    def warn(self, message: str) -> None:
        self._inner.warn(message)

    def trainings(self, rows: list[TrainingRow], total: int, metric: str, seconds_left: float | None) -> None:
        self._rows, self._total, self._seconds_left, self._step = rows, total, seconds_left, "Training."
        self._inner.trainings(rows, total, metric, seconds_left)

    def _beat(self) -> None:
        while not self._ended.wait(BEAT_SECONDS):
            self._write("running")

    def _write(self, state: str) -> None:
        rows = self._rows
        counts = Counter(row.state for row in rows)
        counts["waiting"] += self._total - len(rows)
        document = {
            "name": self._study,
            "state": state,
            "step": self._step,
            "driver": socket.gethostname(),
            "updated_at": time.time(),
            "fraction": sum(row.fraction for row in rows) / self._total if self._total else float(state == "finished"),
            "seconds_left": self._seconds_left,
            "trainings": {"reused": self._reused, "waiting": 0, "running": 0, "done": 0, "failed": 0} | counts,
            "running": [asdict(row) for row in rows if row.state == "running"][:MAX_LISTED],
            "failures": [asdict(row) for row in rows if row.cause][:MAX_LISTED],
        }
        with suppress(OSError, InputError):  # the study reports an outage itself, and the next beat catches up
            self._store.medium.write(status_name(self._study), encode_json(document))
