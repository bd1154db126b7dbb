"""The engine's face: brings the store up to date with a list of trials, starting Ray only if that takes a model."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ..privacy import describe
from ..study.plan import by_training
from ..study.trials import Trial
from .cluster import Cluster
from .feed import Feed, FixedFeed, Tasks, Watcher
from .placement import Placement, place
from .scoring import score_safely
from .stages import needs_worker
from .timing import measure_latencies, untimed
from .workspace import Workspace

if TYPE_CHECKING:
    from .worker import Parcel

T = TypeVar("T")

MAX_SOLO_THREADS = 8


class Runner:
    def __init__(self, cluster: Cluster, work: Workspace, folder: Path, note: Callable[[str], None]) -> None:
        self.cluster, self.work, self.folder, self.note = cluster, work, folder, note

    def pending(self, trials: list[Trial]) -> Tasks:
        grouped = by_training(trials)
        return {training: own for training, own in grouped.items() if needs_worker(self.work.store, training, own)}

    def run(self, trials: list[Trial], watcher: Watcher) -> None:
        if pending := self.pending(trials):
            placement = self.placement([training.variant.recipe.train.workers for training in by_training(trials)])
            self.feed(FixedFeed(pending), placement, watcher)
        for trial in trials:
            score_safely(self.work, trial)

    def feed(self, feed: Feed, placement: Placement, watcher: Watcher) -> None:
        from .tuning import run_feed

        run_feed(self.parcel, feed, placement, str(self.cluster.scratch), watcher)

    def time(self, trials: list[Trial]) -> list[str]:
        """Gives every scored trial a latency, all on one device. Returns notes: the conclusions hold without."""
        scored = [trial for trial in trials if self.work.store.has(trial.stages["val"].metrics)]
        try:
            if arms := untimed(self.work, scored):
                self.note("Measuring latency.")
                device = self.call(measure_latencies, arms)
                if elsewhere := untimed(self.work, scored, device):
                    self.call(measure_latencies, elsewhere)
        except Exception as error:
            return [f"Some latencies could not be measured. {describe(error)}"]
        return []

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """`function(workspace, device, *arguments)` on a worker, where torch may be imported."""
        threads = min(MAX_SOLO_THREADS, *(int(node["CPU"]) for node in self._nodes))
        from .worker import Parcel, call_with

        return self.cluster.call(call_with, function, self.parcel, Parcel.of(arguments, self.folder), threads)

    def placement(self, workers: list[int]) -> Placement:
        return place(self.cluster.resources, self._nodes, self.cluster.gpus, workers)

    @cached_property
    def parcel(self) -> "Parcel[Workspace]":
        from .worker import Parcel

        return Parcel.of(self.work, self.folder)

    @property
    def _nodes(self) -> list[dict[str, float]]:
        nodes = [node["Resources"] for node in self.cluster.ray.nodes() if node["Alive"]]
        return [node for node in nodes if node.get("CPU")]
