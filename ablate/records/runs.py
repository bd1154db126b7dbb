"""Brings one study's MLflow runs to the state that entries describe: a parent run, and a child run per trial."""

import logging
import os
import time
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from ..privacy import silence_telemetry
from .entries import Entry
from .location import sqlite_path

IDENTITY, STATE, STUDY, SUPERSEDED = "ablate.identity", "ablate.state", "ablate.study", "ablate.superseded"


def import_mlflow() -> Any:
    silence_telemetry()
    # A dead server would otherwise stall each call for minutes.
    for name, value in {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2", "MLFLOW_HTTP_REQUEST_TIMEOUT": "20"}.items():
        os.environ.setdefault(name, value)
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
    import mlflow

    logging.getLogger("mlflow").setLevel(logging.ERROR)
    return mlflow


@dataclass
class _Run:
    id: str
    status: str
    state: str = ""
    logged_steps: int = 0
    superseded: bool = False


class StudyRuns:
    def __init__(self, uri: str, experiment: str, study: Entry, datasets: dict[str, tuple[str, str]]) -> None:
        """`datasets` gives a name and a content key for each split."""
        self._mlflow, self._study, self._datasets = import_mlflow(), study, datasets
        database = sqlite_path(uri)
        if database:
            database.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{database}.lock") if database else nullcontext():  # two first creations corrupt a database
            self._client = self._mlflow.MlflowClient(uri)
            self._experiment = self._open_experiment(experiment, database)
            self._runs = self._existing_runs()
            if study.identity not in self._runs:
                self.update(study)

    def update(self, entry: Entry, artifacts: tuple[Path, ...] = ()) -> None:
        run = self._runs.get(entry.identity) or self._create(entry)
        if run.state == entry.state and run.status == entry.status and not run.superseded:
            return
        entities, now = self._mlflow.entities, int(1000 * time.time())
        steps = [row for row in entry.curve if row["step"] > run.logged_steps]
        metrics = [
            entities.Metric("epoch" if name == "step" else name, value, now, int(row["step"]))
            for row in steps
            for name, value in row.items()
        ]
        metrics += [entities.Metric(name, value, now, 0) for name, value in entry.metrics.items()]
        for artifact in artifacts:
            self._client.log_artifact(run.id, str(artifact))
        if run.superseded:
            self._client.delete_tag(run.id, SUPERSEDED)
        tags = {**entry.tags, STATE: entry.state}
        self._client.log_batch(
            run.id,
            metrics,
            [entities.Param(name, value) for name, value in entry.params.items() if not run.state],
            [entities.RunTag(name, value) for name, value in tags.items() if value or name == "cause"],
        )
        self._set_status(run, entry.status)
        run.state, run.superseded = entry.state, False
        run.logged_steps = max([run.logged_steps, *(int(row["step"]) for row in steps)])

    def close_open_runs(self) -> None:
        """Marks as killed the trials that an interruption left running."""
        for identity, run in self._runs.items():
            if run.status == "RUNNING" and identity != self._study.identity:
                self._client.set_tag(run.id, "status", "stopped")
                self._set_status(run, "KILLED")

    def supersede_all_but(self, identities: set[str]) -> None:
        """Runs of trials that the study no longer holds are kept, and tagged."""
        for identity, run in self._runs.items():
            if identity not in identities and identity != self._study.identity and not run.superseded:
                self._client.set_tag(run.id, SUPERSEDED, "true")
                run.superseded = True

    def _set_status(self, run: _Run, status: str) -> None:
        if status != run.status:
            (self._client.update_run if status == "RUNNING" else self._client.set_terminated)(run.id, status)
            run.status = status

    def _create(self, entry: Entry) -> _Run:
        tags = {IDENTITY: entry.identity, STUDY: self._study.name}
        if entry.identity != self._study.identity:
            tags["mlflow.parentRunId"] = self._runs[self._study.identity].id
        run_id = self._client.create_run(self._experiment, tags=tags, run_name=entry.name).info.run_id
        self._runs[entry.identity] = run = _Run(run_id, "RUNNING")
        entities = self._mlflow.entities
        inputs = [
            entities.DatasetInput(
                entities.Dataset(name, entry.tags.get("ablate.data", key) if split == "train" else key, "local", "{}"),
                [entities.InputTag("mlflow.data.context", split)],
            )
            for split, (name, key) in self._datasets.items()
        ]
        self._client.log_inputs(run_id, inputs)
        return run

    def _open_experiment(self, name: str, database: Path | None) -> str:
        found = self._client.get_experiment_by_name(name)
        if found is None:
            artifacts = (database.parent / "mlflow-artifacts").as_uri() if database else None
            return self._client.create_experiment(name, artifacts)
        if found.lifecycle_stage != "active":
            self._client.restore_experiment(found.experiment_id)
        return found.experiment_id

    def _existing_runs(self) -> dict[str, _Run]:
        runs, token = {}, None
        while True:  # a study's name holds no quote, so it is safe in a filter
            page = self._client.search_runs(
                [self._experiment], f"tags.`{STUDY}` = '{self._study.name}'", page_token=token
            )
            for run in page:
                tags, steps = run.data.tags, int(run.data.metrics.get("epoch", 0))
                runs[tags[IDENTITY]] = _Run(
                    run.info.run_id, run.info.status, tags.get(STATE, ""), steps, SUPERSEDED in tags
                )
            if not (token := page.token):
                return runs
