"""Keeps MLflow in step with the store, on a thread of its own, so that a slow or dead server never stops training."""

import threading
import time
from collections.abc import Callable
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from ..analysis.outcomes import Outcome, read_outcome
from ..privacy import without_credentials
from ..store.keys import digest_data
from ..study.plan import Plan
from ..study.trials import Trial
from .apart import Apart
from .entries import Entry, study_entry, trial_entry, trial_identity
from .runs import StudyRuns, import_mlflow
from .views import saved_view

RETRY_SECONDS = 10
LAST_WORDS_SECONDS = 1  # `ray job stop` kills after three
MANY_TRIALS = 100  # from here, MLflow's Python code would slow the driver by more than a second process costs


class Recorder:
    def __init__(self, plan: Plan, uri: str, warn: Callable[[str], None]) -> None:
        self._plan, self._uri, self._warn = plan, uri, warn
        self._runs: StudyRuns | None = None
        self._warned = False
        self._stale: dict[Trial, bool] = {}  # runs that lag behind the store, and whether each training has ended
        self._changed, self._ending = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._follow, name="mlflow", daemon=True)
        self._apart: Apart | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._stop_following()
        if kind is not None and self._runs:
            deadline = time.monotonic() + LAST_WORDS_SECONDS
            self._attempt(lambda runs: self._catch_up(runs, lambda: time.monotonic() > deadline))
            self._attempt(lambda runs: self._close(runs, "FAILED" if issubclass(kind, Exception) else "KILLED"))
        if self._apart:
            self._apart.close()

    def started(self) -> None:
        if len(self._plan.trials) >= MANY_TRIALS:
            self._apart = Apart()
        else:
            import_mlflow()  # here, as two threads that import the same libraries can deadlock
        self._thread.start()

    def progressed(self, trials: list[Trial], *, finished: bool) -> None:
        self._stale.update(dict.fromkeys(trials, finished))
        self._changed.set()

    def concluded(self, outcomes: list[Outcome], summary: dict[str, Any], artifacts: tuple[Path, ...]) -> bool:
        """Sends whatever is missing, also from earlier runs that could not reach MLflow. True if it all arrived."""

        def update(runs: StudyRuns) -> None:
            for outcome in outcomes:
                runs.update(trial_entry(outcome.trial, outcome, summary["effects"]))
            runs.close_open_runs()
            runs.supersede_all_but({trial_identity(outcome.trial) for outcome in outcomes})
            entry = study_entry(self._plan, "FINISHED" if summary["best"] else "FAILED", summary)
            self._update_study(runs, entry, {path: self._folder_of(path) for path in artifacts})

        self._stop_following()
        return self._attempt(update)

    def _follow(self) -> None:
        while not self._attempt(lambda runs: self._close(runs, "RUNNING")):
            if self._ending.wait(RETRY_SECONDS):
                return
        while not self._ending.is_set():
            self._changed.wait()
            self._changed.clear()
            if not self._attempt(lambda runs: self._catch_up(runs, self._ending.is_set)):
                self._ending.wait(RETRY_SECONDS)
                self._changed.set()

    def _catch_up(self, runs: StudyRuns, out_of_time: Callable[[], bool]) -> None:
        for trial in list(self._stale):
            if out_of_time():
                return
            finished = self._stale.pop(trial)
            try:
                outcome = read_outcome(trial)
                runs.update(trial_entry(trial, outcome if finished or outcome.status == "ok" else None))
            except Exception:
                self._stale.setdefault(trial, finished)
                raise

    def _stop_following(self) -> None:
        self._ending.set()
        self._changed.set()
        if self._thread.is_alive():
            self._thread.join()

    def _close(self, runs: StudyRuns, status: str) -> None:
        """Ends the runs of trials that were cut short, and gives the study's own run this status."""
        runs.close_open_runs()
        self._update_study(runs, study_entry(self._plan, status))

    def _update_study(self, runs: StudyRuns, entry: Entry, artifacts: dict[Path, str | None] | None = None) -> None:
        if not runs.holds(entry):
            runs.save_view(saved_view(self._plan))
            runs.update(entry, artifacts)

    def _folder_of(self, artifact: Path) -> str | None:
        """Attached files keep the layout of the study's folder."""
        folder = self._plan.folder
        return artifact.parent.relative_to(folder).as_posix() if folder in artifact.parent.parents else None

    def _attempt(self, action: Callable[[StudyRuns], None]) -> bool:
        try:
            self._runs = self._runs or self._connect()
            action(self._runs)
        except Exception as error:
            if not self._warned:
                cause = without_credentials(str(error)).partition("\n")[0][:200]  # a cut address would slip through
                self._warn(
                    f"MLflow at {without_credentials(self._uri)} cannot be written to ({cause}). The study goes "
                    "on, and nothing is lost: the same command sends what is missing."
                )
            self._runs, self._warned = None, True  # a call may have half succeeded, so look again
        return self._runs is not None

    def _connect(self) -> StudyRuns:
        plan, file = self._plan, self._plan.study.file
        name = Path(file.data[0].path).name
        splits = {"train": plan.splits.whole.split("train"), **plan.splits.scored}
        datasets = {split: (f"{name}/{split}", digest_data(data)) for split, data in splits.items()}
        arguments = self._uri, file.mlflow.experiment or file.name, study_entry(plan, "RUNNING"), datasets
        return self._apart.make(StudyRuns, *arguments) if self._apart else StudyRuns(*arguments)
