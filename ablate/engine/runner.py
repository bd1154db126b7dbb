"""The engine's face: brings the store up to date with a list of trials, starting Ray only if that takes a model."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from ..privacy import describe
from ..store.code import code_digests, source_digests
from ..store.trainings import Memory
from ..study.plan import by_training
from ..study.trainers import load_trainer
from ..study.trials import Training, Trial
from .board import Board
from .cluster import Cluster
from .feed import Feed, FixedFeed, Tasks, Watcher, width
from .in_job import portable
from .nodes import live_nodes
from .placement import Placement, fits, more_gpu_memory, more_host_memory, place
from .scoring import score_safely
from .stages import needs_worker
from .timing import measure_latencies, untimed
from .workspace import Workspace

if TYPE_CHECKING:
    from .parcel import Code, Parcel

T = TypeVar("T")

MAX_SOLO_THREADS = 8


class Runner:
    def __init__(
        self,
        cluster: Cluster,
        work: Workspace,
        folder: Path,
        note: Callable[[str], None],
        examples: Iterable[Trial] = (),
    ) -> None:
        """Between them, `examples` name all the code that the workers will need."""
        self.cluster, self.work, self.folder, self.note = cluster, work, folder, note
        self._examples = list(examples)
        self.served: list[Trial] = []  # all that it was asked to bring up to date

    def pending(self, trials: list[Trial]) -> Tasks:
        grouped = by_training(trials)
        return {training: own for training, own in grouped.items() if needs_worker(self.work.store, training, own)}

    def run(self, trials: list[Trial], watcher: Watcher, pending: Tasks | None = None) -> None:
        self.served += trials
        if pending := self.pending(trials) if pending is None else pending:
            placement = self.placement([width(each) for each in by_training(trials)])
            self.feed(FixedFeed(pending, self._operations), placement, watcher)
        for trial in trials:
            score_safely(self.work, trial)

    def feed(self, feed: Feed, placement: Placement, watcher: Watcher) -> None:
        from .tuning import run_board

        run_board(self.parcel, Board(feed, placement, self._more_room, watcher), self.cluster.scratch)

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
        threads = min(MAX_SOLO_THREADS, *(int(node["CPU"]) for node in self.cluster.nodes))
        from .parcel import Parcel
        from .worker import call_with

        return self.cluster.call(call_with, function, self.parcel, Parcel.of(arguments, self._code), threads)

    def placement(self, workers: list[int]) -> Placement:
        return place(self.cluster.resources, self.cluster.nodes, self.cluster.gpus, workers)

    @cached_property
    def parcel(self) -> "Parcel[Workspace]":
        """No work reaches a cluster without it, so this is where the nodes are checked."""
        ray, work = self.cluster.ray, self.work
        from .parcel import Parcel
        from .preflight import check_nodes
        from .worker import fetch_beside_driver

        if self.cluster.address:
            nodes = live_nodes(ray)
            self.note(f"Checking {len(nodes)} node{'s' * (len(nodes) != 1)}.")
            check_nodes(ray, nodes, work, self._code, self._trainers())
            work = replace(work, fetch=partial(fetch_beside_driver, ray.get_runtime_context().get_node_id()))
        return Parcel.of(work, self._code)

    @cached_property
    def _code(self) -> "Code":
        from .parcel import Code

        if self.cluster.address is None:
            return Code(self.folder)
        named = {module for trial in self._examples for module in trial.training.manifest["code"]}
        trainers = {type(load_trainer(name)).__module__ for name in self._trainers()}
        modules = code_digests([f"{__package__}.worker", *named, *trainers])
        return Code(portable(self.folder), tuple(source_digests(modules).items()))

    def _trainers(self) -> dict[str, list[str]]:
        trainings: dict[str, Training] = {trial.training.variant.trainer: trial.training for trial in self._examples}
        return {name: load_trainer(name).modules(training.variant.recipe) for name, training in trainings.items()}

    def _operations(self, training: Training) -> float:
        variant = training.variant
        cost = load_trainer(variant.trainer).cost(variant.recipe, self.work.splits.trained[variant.data])
        return cost.operations if cost else 0

    def _more_room(self, placement: Placement, lacking: Memory, workers: int) -> Placement | None:
        nodes = self.cluster.nodes
        if lacking == "gpu":
            roomier = more_gpu_memory(placement, self.cluster.gpu_bytes())
        else:
            roomier = more_host_memory(placement, nodes, workers)
        if roomier is None or not fits(roomier, nodes, workers):
            return None
        self.note("A training ran out of memory, or its worker kept dying. It will run again with more room.")
        return roomier
