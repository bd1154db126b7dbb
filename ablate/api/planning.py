"""`ablate plan`: what a study would run, and why."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..data.dataset import Problem
from ..engine.cluster import Cluster
from ..errors import InputError
from ..store.files import Store
from ..study.plan import Plan, design_of, make_plan, training_label
from ..study.splits import load_splits
from ..study.study import load_study
from ..study.trainers import load_trainer
from ..study.trials import TrialMaker


def plan(
    study: str | Path,
    *,
    data: str | Path | None = None,
    set: Mapping[str, Any] | None = None,
    results: str | Path = "results",
    address: str | None = None,
    keep_trainings: bool = False,
) -> dict[str, Any]:
    """Validates the whole study, and says which trainings it would run and reuse. It writes no results."""
    with planned(study, data, set, Path(results), address, keep_trainings) as (made, _):
        reasons, trainings = made.reasons(), made.trainings
        facts = {
            variant.training: load_trainer(variant.trainer).facts(variant.recipe, made.splits.trained[variant.data])
            for variant in {training.variant.training: training.variant for training in trainings}.values()
        }
        return {
            "name": made.study.name,
            "design": made.study.file.design,
            "trials": len(made.trials),
            "trainings": {"run": len(reasons), "reused": len(trainings) - len(reasons)},
            "details": [
                {
                    "label": training_label(trials),
                    "trials": len(trials),
                    "action": "run" if training in reasons else "reuse",
                    "reason": reasons.get(training, ""),
                    "settings": training.manifest["settings"],
                    "facts": facts[training.variant.training],
                }
                for training, trials in trainings.items()
            ],
            "notes": problem_notes(made.splits.whole.problems) + made.notes,
        }


@contextmanager
def planned(
    study: str | Path,
    data: str | Path | None,
    overrides: Mapping[str, Any] | None,
    results: Path,
    address: str | None,
    keep_trainings: bool,
) -> Iterator[tuple[Plan, Cluster]]:
    loaded = load_study(study, data, overrides)
    design_of(loaded)  # refuses a wrong shape before any data is read
    store = open_store(results)
    splits = load_splits(loaded, store)
    with Cluster(address, loaded.file.resources) as cluster:
        yield make_plan(TrialMaker(loaded, splits, store, cluster.precision(), any_code=keep_trainings)), cluster


def open_store(results: Path) -> Store:
    if results.parts[:1] and results.parts[0].endswith(":") and not results.drive:
        raise InputError(f"--results {results}: results go in a folder. For a cluster, give one that all nodes mount.")
    if results.exists() and not results.is_dir():
        raise InputError(f"--results {results}: that is a file. Give a folder.")
    return Store(results.expanduser().resolve() / "store")


def problem_notes(problems: tuple[Problem, ...]) -> list[str]:
    """One line for each kind of problem in the data."""
    counts = Counter(problem.kind for problem in problems)
    firsts = {problem.kind: problem for problem in reversed(problems)}
    return [
        f"{firsts[kind].file}{f':{firsts[kind].line}' if firsts[kind].line else ''}: {firsts[kind].message}"
        + (f" ({count - 1:,} more like it; `ablate data` lists them.)" if count > 1 else "")
        for kind, count in counts.items()
    ]
