"""`ablate run --smoke`: every arm through a few steps and the export, to find a mistake before it costs hours."""

import tempfile
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..analysis.outcomes import read_outcome
from ..analysis.summary import describe_outcome
from ..data.dataset import Dataset
from ..engine.exporting import Shipment, export_bundle
from ..engine.runner import Runner
from ..engine.workspace import Workspace
from ..privacy import describe
from ..store.store import Store
from ..store.trainings import TrainingFolder
from ..study.plan import by_training
from ..study.splits import Splits
from ..study.trials import TrialMaker, Variant
from .adapting import refuse_given
from .observer import Observer
from .planning import plan_of, prepared
from .progress import Follower

TRAIN_IMAGES = 16
VAL_IMAGES = 4


def smoke(
    study: str | Path,
    *,
    data: str | Path | None = None,
    set: Mapping[str, Any] | None = None,
    results: str | Path = "results",
    address: str | None = None,
    observer: Observer | None = None,
) -> dict[str, Any]:
    """Recipes are resolved on the whole data, and then trained for one epoch on the densest images. It keeps
    only the pretrained weights that it downloads.
    """
    observer = observer or Observer()
    with prepared(study, data, set, results, address, False) as (maker, cluster):
        refuse_given(maker.study, "--smoke")
        plan, search = plan_of(maker)
        arms = search.examples if search else [trial for trial in plan.trials if trial.seed == plan.trials[0].seed]
        trained = {key: _densest(split, TRAIN_IMAGES) for key, split in plan.splits.trained.items()}
        splits = Splits(plan.splits.whole, {"val": _densest(plan.splits.val, VAL_IMAGES)}, {}, trained)
        with _scratch_store(plan.store) as store, tempfile.TemporaryDirectory() as folder:
            small = TrialMaker(plan.study, splits, store, maker.precision, any_code=False)
            trials = [
                small.trial(_one_epoch(replace(arm.training.variant, recipe=arm.recipe)), arm.seed, arm.arm, arm.levels)
                for arm in arms
            ]
            for start in {arm.recipe.train.start_from for arm in arms} - {None}:
                weights = TrainingFolder(store, str(start)).weights_name
                store.write(weights, plan.store.read(weights))
            runner = Runner(
                cluster, Workspace(store, splits, "ap", pins=plan.store), plan.study.folder, observer.note, trials
            )
            runner.run(trials, Follower("ap", observer, None, runner.pending(trials)))
            outcomes = {trial: read_outcome(trial) for trial in trials}
            for first, *_ in by_training(trials).values() if plan.study.file.export else ():
                shipment = Shipment([first], [1], None, {}, Path(folder, "model"))
                try:
                    if outcomes[first].status == "ok" and shipment.has_models:
                        runner.call(export_bundle, shipment)
                except Exception as error:
                    outcomes[first] = replace(outcomes[first], status="failed", cause=f"Export: {describe(error)}")
    return {
        "name": plan.study.name,
        "smoke": True,
        "trainings": {"run": len(by_training(trials)), "reused": 0},
        "trials": [describe_outcome(outcome) for outcome in outcomes.values()],
        **{"effects": [], "best": None, "ensemble": None, "export": None},
    }


@contextmanager
def _scratch_store(store: Store) -> Iterator[Store]:
    """Beside the real one, which every node can reach."""
    if store.is_remote:
        scratch = store.within(f"smoke/{uuid.uuid4().hex}")
        try:
            yield scratch
        finally:
            for name in scratch.listing():
                scratch.remove(name)
        return
    store.local_results.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".smoke-", dir=store.local_results) as folder:
        yield Store(Path(folder))


def _densest(data: Dataset, count: int) -> Dataset:
    return data.take(np.sort(np.argsort(-data.objects.counts, kind="stable")[:count]))


def _one_epoch(variant: Variant) -> Variant:
    """With no score floor either: a barely trained network would otherwise give no box to suppress or compare."""
    recipe = variant.recipe
    sections = {"predict": recipe.predict.but(min_score=0.0), "suppress": recipe.suppress.but(min_score=0.0)}
    parent = variant.parent and _one_epoch(variant.parent)
    return replace(variant, parent=parent, recipe=recipe.but(train=recipe.train.but(epochs=1), **sections))
