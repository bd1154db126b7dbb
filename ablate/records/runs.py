"""Brings one study's MLflow runs to the state that entries describe: a parent run, and a child run per trial."""

import logging
import os
import sqlite3
import time
from collections import defaultdict
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock

from ..privacy import silence_telemetry
from ..store.files import atomic
from .entries import EFFECT, IDENTITY, STATE, STUDY, SUPERSEDED, Entry
from .location import SQLITE, sqlite_path
from .moving import ARTIFACTS, follow_move
from .views import VIEW_TAG, report_link, view_key, view_link

DESCRIPTION = "mlflow.note.content"


def import_mlflow() -> Any:
    silence_telemetry()
    # A dead server would otherwise stall each call for minutes.
    for name, value in {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2", "MLFLOW_HTTP_REQUEST_TIMEOUT": "20"}.items():
        os.environ.setdefault(name, value)
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    import mlflow

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    return mlflow


def create_database(path: Path) -> None:
    """Whole or not at all: MLflow makes its tables in many steps, and cannot go on from a half-made schema."""
    with TemporaryDirectory(ignore_cleanup_errors=True) as folder, atomic(path) as partial:
        draft = Path(folder) / path.name
        import_mlflow().MlflowClient(f"{SQLITE}{draft}").search_experiments()
        with closing(sqlite3.connect(draft)) as made, closing(sqlite3.connect(partial)) as copy:
            made.backup(copy)  # not a rename, as MLflow holds the draft open


@dataclass
class _Run:
    id: str
    status: str
    tags: dict[str, str] = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)  # the latest value of each


class StudyRuns:
    def __init__(self, uri: str, experiment: str, study: Entry, datasets: dict[str, tuple[str, str]]) -> None:
        """`datasets` gives a name and a content key for each split."""
        self._mlflow, self._study, self._datasets = import_mlflow(), study, datasets
        database = sqlite_path(uri)
        if database:
            database.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{database}.lock") if database else nullcontext():  # two first creations corrupt a database
            if database:
                (follow_move if database.exists() else create_database)(database)
            self._client = self._mlflow.MlflowClient(uri)
            self._experiment, described = self._open_experiment(experiment, database)
            self._runs = self._existing_runs()
            if study.identity not in self._runs:
                self._create(study)
            if not described and experiment == study.name:
                self._describe_experiment()

    def holds(self, entry: Entry) -> bool:
        run = self._runs.get(entry.identity)
        return run is not None and (run.tags.get(STATE), run.status) == (entry.state, entry.status)

    def update(self, entry: Entry, artifacts: dict[Path, str | None] | None = None) -> None:
        """Sends only what the run lacks. `artifacts` gives each file's folder among the run's artifacts."""
        run = self._runs.get(entry.identity) or self._create(entry)
        if self.holds(entry) and SUPERSEDED not in run.tags:
            return
        is_new, tags = STATE not in run.tags, {name: value for name, value in entry.tags.items() if value}
        if is_new or entry.identity == self._study.identity:  # a study's data may change under its one run
            self._log_datasets(run, entry)
        for path, folder in (artifacts or {}).items():
            self._client.log_artifact(run.id, str(path), folder)
        for name in run.tags.keys() - tags.keys():
            if name in entry.tags or name == SUPERSEDED or (name.startswith(EFFECT) and artifacts is not None):
                self._client.delete_tag(run.id, name)
                del run.tags[name]
        values = [
            ("epoch" if name == "step" else name, value, int(row["step"]))
            for row in entry.curve
            if row["step"] > run.metrics.get("epoch", 0)
            for name, value in row.items()
        ]
        values += [(name, value, 0) for name, value in entry.metrics.items() if run.metrics.get(name) != value]
        entities, now = self._mlflow.entities, int(1000 * time.time())
        tags[STATE] = entry.state
        self._client.log_batch(
            run.id,
            [entities.Metric(name, value, now, step) for name, value, step in values],
            [entities.Param(name, value) for name, value in entry.params.items() if is_new],
            [entities.RunTag(name, value) for name, value in tags.items() if run.tags.get(name) != value],
        )
        run.tags |= tags
        run.metrics |= {name: value for name, value, _ in values}
        self._set_status(run, entry.status)

    def save_view(self, view: str) -> None:
        self._client.set_experiment_tag(self._experiment, VIEW_TAG + view_key(self._study.name), view)

    def close_open_runs(self) -> None:
        """Marks as killed the trials that an interruption left running."""
        for identity, run in self._runs.items():
            if run.status == "RUNNING" and identity != self._study.identity:
                self._set_tag(run, "status", "stopped")
                self._set_status(run, "KILLED")

    def supersede_all_but(self, identities: set[str]) -> None:
        """Runs of trials that the study no longer holds are kept, and tagged."""
        for identity, run in self._runs.items():
            if identity not in identities and identity != self._study.identity and SUPERSEDED not in run.tags:
                self._set_tag(run, SUPERSEDED, "true")

    def _set_tag(self, run: _Run, name: str, value: str) -> None:
        self._client.set_tag(run.id, name, value)
        run.tags[name] = value

    def _set_status(self, run: _Run, status: str) -> None:
        if status != run.status:
            (self._client.update_run if status == "RUNNING" else self._client.set_terminated)(run.id, status)
            run.status = status

    def _create(self, entry: Entry) -> _Run:
        tags = {IDENTITY: entry.identity, STUDY: self._study.name, "mlflow.source.name": "ablate"}
        if entry.identity != self._study.identity:
            tags["mlflow.parentRunId"] = self._runs[self._study.identity].id
        run_id = self._client.create_run(self._experiment, tags=tags, run_name=entry.name).info.run_id
        self._runs[entry.identity] = run = _Run(run_id, "RUNNING", tags)
        return run

    def _log_datasets(self, run: _Run, entry: Entry) -> None:
        entities = self._mlflow.entities
        inputs = [
            entities.DatasetInput(
                entities.Dataset(name, entry.tags.get("ablate.data", key) if split == "train" else key, "local", "{}"),
                [entities.InputTag("mlflow.data.context", split)],
            )
            for split, (name, key) in self._datasets.items()
        ]
        self._client.log_inputs(run.id, inputs)

    def _open_experiment(self, name: str, database: Path | None) -> tuple[str, bool]:
        """Its id, and whether it has a description."""
        found = self._client.get_experiment_by_name(name)
        if found is None:
            artifacts = (database.parent / ARTIFACTS).as_uri() if database else None
            kind = {"mlflow.experimentKind": "custom_model_development"}  # or it opens on the pages for LLM traces
            return self._client.create_experiment(name, artifacts, kind), False
        if found.lifecycle_stage != "active":
            self._client.restore_experiment(found.experiment_id)
        return found.experiment_id, DESCRIPTION in found.tags

    def _describe_experiment(self) -> None:
        view = view_link(self._experiment, view_key(self._study.name))
        report = report_link(self._experiment, self._runs[self._study.identity].id)
        text = f"[Trials, best first]({view}) | [Report]({report})"
        self._client.set_experiment_tag(self._experiment, DESCRIPTION, text)

    def _existing_runs(self) -> dict[str, _Run]:
        found: dict[str, list[_Run]] = defaultdict(list)
        token = None
        while True:  # a study's name holds no quote, so it is safe in a filter
            page = self._client.search_runs(
                [self._experiment], f"tags.`{STUDY}` = '{self._study.name}'", page_token=token
            )
            for run in page:
                found[run.data.tags[IDENTITY]].append(
                    _Run(run.info.run_id, run.info.status, run.data.tags, run.data.metrics)
                )
            if not (token := page.token):
                break
        for twins in found.values():
            twins.sort(key=lambda run: STATE not in run.tags)
            for twin in twins[1:]:  # made by a call that was repeated, its answer having been lost
                if STATE not in twin.tags:
                    self._client.delete_run(twin.id)
        return {identity: twins[0] for identity, twins in found.items()}
