"""Runs a study whose `detector` is given. Nothing is trained, so it all happens in this process, without Ray."""

from collections.abc import Callable

from ..data.cleaning import repeated_rows
from ..errors import InputError
from ..study.plan import Plan
from ..study.trials import Trial
from .baselines import detections_of
from .cluster import Cluster
from .feed import Feed, Tasks, Watcher
from .placement import Placement
from .runner import Runner
from .scoring import score_safely
from .workspace import Workspace

TRIALS_PER_NOTE = 50


class GivenRunner(Runner):
    def __init__(self, cluster: Cluster, plan: Plan, note: Callable[[str], None]) -> None:
        super().__init__(cluster, Workspace(plan.store, plan.splits, plan.study.file.metric), plan.study.folder, note)
        self.plan = plan
        for trial in plan.trials:  # so that a detector that does not fit the data is refused before any record is made
            self._detect(trial)

    def run(self, trials: list[Trial], watcher: Watcher, pending: Tasks | None = None) -> None:
        self.served += trials
        unscored = [trial for trial in trials if not self.work.store.has(trial.stages["val"].metrics)]
        for done, trial in enumerate(unscored):
            if done % TRIALS_PER_NOTE == 0:
                self.note(f"Scoring: {done} of {len(unscored)} trials.")
            self._detect(trial)
            score_safely(self.work, trial)

    def feed(self, feed: Feed, placement: Placement, watcher: Watcher) -> None:
        while task := feed.next():
            self.run(task[1], watcher)
            feed.finished(task[0])

    def time(self, trials: list[Trial]) -> list[str]:
        """The detector is the same whatever the tracker's settings, and a file has no latency."""
        return []

    def placement(self, workers: list[int]) -> Placement:
        return Placement(cpus=1, gpus=0, threads=1, slots=1, concurrent=1)

    def _detect(self, trial: Trial) -> None:
        path, store = trial.training.variant.detector, self.work.store
        assert path is not None
        for split, stages in trial.stages.items():
            if not store.has(stages.detections):
                self.note(f"Getting the boxes of {path} for {len(self.plan.splits.scored[split]):,} {split} images.")
                try:
                    found = detections_of(self.plan, path, split)
                except InputError as error:
                    raise self.plan.study.document.error(("detector",), str(error)) from None
                single = found.where(~repeated_rows(found.flat, found.image_of_row))  # a copy would be a second track
                single.flat.extras.pop("track", None)
                store.put_arrays(stages.detections, single.to_arrays())
