"""Keeps MLflow in step with the store, on a thread of its own, so that a slow or dead server never stops training."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from ..analysis.outcomes import Outcome, read_outcome
from ..privacy import without_credentials
from ..store.keys import digest_data
from ..study.plan import Plan
from ..study.trials import Trial
from .entries import Entry, study_entry, trial_entry, trial_identity
from .runs import StudyRuns, import_mlflow
from .views import saved_view

RETRY_SECONDS = 60


class Recorder:
    def __init__(self, plan: Plan, uri: str, warn: Callable[[str], None]) -> None:
        self._plan, self._uri, self._warn = plan, uri, warn
        self._thread = ThreadPoolExecutor(1, "mlflow")
        self._runs: StudyRuns | None = None
        self._failed_at: float | None = None
        import_mlflow()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        if kind is not None:
            status = "KILLED" if issubclass(kind, KeyboardInterrupt) else "FAILED"
            self._send(lambda runs: runs.close_open_runs())
            self._send(lambda runs: self._update_study(runs, study_entry(self._plan, status)))
        self._thread.shutdown()

    def started(self) -> None:
        self._send(lambda runs: runs.close_open_runs())
        self._send(lambda runs: self._update_study(runs, study_entry(self._plan, "RUNNING")))

    def progressed(self, trials: list[Trial], *, finished: bool) -> None:
        def update(runs: StudyRuns) -> None:
            for trial in trials:
                outcome = read_outcome(trial)
                runs.update(trial_entry(trial, outcome if finished or outcome.status == "ok" else None))

        self._send(update)

    def concluded(self, outcomes: list[Outcome], summary: dict[str, Any], artifacts: tuple[Path, ...]) -> None:
        """Sends whatever is missing, also from earlier runs that could not reach MLflow."""

        def update(runs: StudyRuns) -> None:
            for outcome in outcomes:
                runs.update(trial_entry(outcome.trial, outcome, summary["effects"]))
            runs.close_open_runs()
            runs.supersede_all_but({trial_identity(outcome.trial) for outcome in outcomes})
            entry = study_entry(self._plan, "FINISHED" if summary["best"] else "FAILED", summary)
            self._update_study(runs, entry, {path: self._folder_of(path) for path in artifacts})

        self._send(update, last_chance=True)

    def _update_study(self, runs: StudyRuns, entry: Entry, artifacts: dict[Path, str | None] | None = None) -> None:
        if not runs.holds(entry):
            runs.save_view(saved_view(self._plan))
            runs.update(entry, artifacts)

    def _folder_of(self, artifact: Path) -> str | None:
        """Attached files keep the layout of the study's folder."""
        folder = self._plan.folder
        return artifact.parent.relative_to(folder).as_posix() if folder in artifact.parent.parents else None

    def _send(self, action: Callable[[StudyRuns], None], *, last_chance: bool = False) -> None:
        def attempt() -> None:
            if self._failed_at and not last_chance and time.monotonic() - self._failed_at < RETRY_SECONDS:
                return
            try:
                self._runs = self._runs or self._connect()
                action(self._runs)
            except Exception as error:
                if self._failed_at is None:
                    cause = without_credentials(str(error)).partition("\n")[0][:200]  # a cut address would slip through
                    self._warn(
                        f"MLflow at {without_credentials(self._uri)} cannot be written to ({cause}). The study goes "
                        "on, and nothing is lost: the same command sends what is missing."
                    )
                self._runs, self._failed_at = None, time.monotonic()  # a call may have half succeeded, so look again

        self._thread.submit(attempt)

    def _connect(self) -> StudyRuns:
        plan, file = self._plan, self._plan.study.file
        name = Path(file.data[0].path).name
        splits = {"train": plan.splits.whole.split("train"), **plan.splits.scored}
        datasets = {split: (f"{name}/{split}", digest_data(data)) for split, data in splits.items()}
        return StudyRuns(self._uri, file.mlflow.experiment or file.name, study_entry(plan, "RUNNING"), datasets)
