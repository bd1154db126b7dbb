"""`ablate plan`: what a study would run, and why."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, get_args

from ..engine.cluster import Cluster
from ..recipe import Precision
from ..store.location import open_store
from ..study.estimate import estimate
from ..study.plan import Plan, design_of, last_precision, make_plan, training_label
from ..study.splits import problem_notes
from ..study.study import load_study
from ..study.trainers import load_trainer
from ..study.trials import Training, TrialMaker
from .adapting import adapted, splits_of

if TYPE_CHECKING:
    from ..search.state import Search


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
    with prepared(study, data, set, results, address, keep_trainings) as (maker, cluster):
        made, search = plan_of(maker)
        reasons, trainings = reasons_to_run(made, search), made.trainings
        variants = {training.variant.training: training.variant for training in trainings}
        facts = {
            key: load_trainer(v.trainer).facts(v.recipe, made.splits.trained[v.data]) for key, v in variants.items()
        }
        unchosen = _unchosen(search) if search else []
        cost = asdict(estimate(made, [*reasons, *unchosen], cluster.local_gpu))
        if search and search.remaining and search.settings.minutes:
            cost |= {"seconds": min(cost["seconds"] or math.inf, 60 * search.settings.minutes)}
        return {
            "name": made.study.name,
            "design": made.study.file.design,
            "trials": len(made.trials) + len(unchosen),
            "trainings": {"run": len(reasons) + len(unchosen), "reused": len(trainings) - len(reasons)},
            "estimate": cost,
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
            "notes": notes_on(made),
        }


@contextmanager
def prepared(
    study: str | Path,
    data: str | Path | None,
    overrides: Mapping[str, Any] | None,
    results: str | Path,
    address: str | None,
    keep_trainings: bool,
    *,
    as_last_run: bool = False,
) -> Iterator[tuple[TrialMaker, Cluster]]:
    loaded = adapted(load_study(study, data, overrides), results)
    design_of(loaded)  # refuses a wrong shape before any data is read
    store = open_store(results)
    splits = splits_of(loaded, store)
    with Cluster(address, loaded.file.resources) as cluster:
        last = last_precision(store, loaded.name)
        asked = loaded.base.get("train.precision")  # with that, there is no need to ask the nodes, or to wait for one
        given = asked.value if asked and asked.value in get_args(Precision) else None
        precision = given or (last if last and as_last_run else cluster.precision())
        if last and last != precision and cluster.address and not given:  # a change of nodes must retrain nothing
            splits.notes.append(
                f"The default precision stays {last}, as in this study's last run, though {precision} suits the nodes "
                "that are up. To change it, and train again, set train.precision."
            )
            precision = last
        yield TrialMaker(loaded, splits, store, precision, any_code=keep_trainings), cluster


def plan_of(maker: TrialMaker) -> tuple[Plan, "Search | None"]:
    """For a search: the trials so far, and once it has ended, those that confirm its winner."""
    if maker.study.file.design != "search":
        return make_plan(maker), None
    from ..search.state import Search  # Optuna takes a while to import

    search = Search(maker)
    search.confirm_if_ended()
    return search.plan, search


def reasons_to_run(plan: Plan, search: "Search | None") -> dict[Training, str]:
    stopped = {training for training, attempt in search.attempts.items() if attempt.stopped} if search else ()
    return {training: reason for training, reason in plan.reasons().items() if training not in stopped}


def notes_on(plan: Plan) -> list[str]:
    return list(dict.fromkeys(problem_notes(plan.splits.whole.problems) + plan.notes))


def _unchosen(search: "Search") -> list[Training]:
    """Stand-ins for the trainings that a search has yet to choose, at most."""
    count = search.to_propose + (search.settings.confirm if search.remaining else 0)
    return [search.examples[index % len(search.examples)].training for index in range(count)]
