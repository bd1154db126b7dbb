"""Registers a study's winner: as the first champion, or through the gate."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..analysis.gate import Rules
from ..analysis.variants import latency_limit
from ..data.dataset import Dataset
from ..data.gathering import Known, gather
from ..data.groups import assign_groups
from ..data.ledger import HELD_OUT
from ..data.resplitting import given_away
from ..data.snapshot import is_snapshot
from ..errors import InputError
from ..privacy import describe
from ..records.lineage import detector_metric, known_to
from ..records.registry import FIRST, Registry, Version, open_registry
from ..store.keys import digest, digest_data
from ..study.given import is_given
from ..study.plan import Plan
from ..study.settings import flatten
from .deciding import Challenger, Champion, Result, carry_out, contest, deciding, gate_of
from .observer import Observer
from .shipping import shipment_of


def register_winner(plan: Plan, summary: dict[str, Any], uri: str, observer: Observer) -> dict[str, Any]:
    """The summary's `registered`, which stays the same on a rerun; and `register_error` if there is one."""
    file = plan.study.file
    # A given detector has no training to go on from, and a retraining decides for itself.
    if summary["export"] is None or is_given(plan.study) or is_snapshot(file.data[0].path):
        return {"registered": None}
    name, key = file.mlflow.model or file.name, _key_of(plan, summary)
    try:
        with (
            open_registry(uri, name, create=True) as registry,
            deciding(plan.store, registry, file.mlflow.experiment or file.name),
        ):
            if not (decided := registry.decided(key, undone_too=False)):
                decided = _offer(registry, plan, summary, key, observer)
            (version, reason), champion = decided, registry.champion()
    except Exception as error:  # the study's results must not be lost with it
        cause = str(error) if isinstance(error, InputError) else describe(error)
        observer.warn(f"The model is not registered. {cause} The same command tries again.")
        return {"registered": None, "register_error": cause}
    numbers = {"version": version and version.number, "champion": champion and champion.number}
    return {"registered": {"name": name, **numbers, "reason": reason}}


def _key_of(plan: Plan, summary: dict[str, Any]) -> str:
    """Not the bundle's own: that changes with ablate's code, and an upgrade would then undo a rollback."""
    shipment = shipment_of(plan, summary)
    members = [(trial.training.key, flatten(trial.recipe)) for trial in shipment.trials]
    scored = [digest_data(split) for split in plan.splits.scored.values()]
    judged_by = summary["metric"], latency_limit(plan.study.file)
    return digest(members, shipment.weights, shipment.iou, shipment.settings.precision, scored, judged_by)


def _offer(
    registry: Registry, plan: Plan, summary: dict[str, Any], key: str, observer: Observer
) -> tuple[Version | None, str]:
    file = plan.study.file
    known = known_to(plan, shipment_of(plan, summary).trials)
    challenger = Challenger(plan, summary, known, key, latency_limit(file))
    if (current := registry.champion()) is None:
        with challenger.packaged() as model:
            registry.found(model, file.mlflow.experiment or file.name)
        observer.note(f"Registered as models:/{registry.name}@champion.")
        return registry.champion(), FIRST

    observer.note(f"Comparing with version {current.number} of {registry.name}, its champion.")
    champion = Champion.of(registry, current)
    held_out = _held_out_from_both(champion.known, known)
    limit = challenger.max_latency_ms or champion.lineage.about.max_latency_ms
    remembering = replace(known, ledger=known.ledger.after(champion.known.ledger))
    challenger = replace(challenger, known=remembering, max_latency_ms=limit)
    rules = Rules(detector_metric(file.metric), max_latency_ms=limit, candidates=challenger.candidates)
    ruling = contest(registry, champion, challenger, held_out, rules)
    outcome, gate = "promoted" if ruling.promote else "kept", gate_of(ruling, rules, challenger)
    result = Result(registry.name, outcome, ruling.reason, previous=current.number, gate=gate)
    number = carry_out(registry, champion, challenger, result)
    observer.note(f"The champion is {'now' if ruling.promote else 'still'} version {number}. {ruling.reason}")
    return registry.champion() if ruling.promote else None, ruling.reason


def _held_out_from_both(champion: Known, challenger: Known) -> Dataset:
    """The two may have split their data differently, and the study may lack some of the champion's cameras."""
    gathered = gather(challenger.sources, champion)
    data, theirs, ours = gathered.data, champion.ledger, challenger.ledger
    if lost := gathered.losses([data.images[at] for at in np.flatnonzero(~theirs.marks(data, "train"))]):
        raise InputError(
            f"{lost[0].text} So the gate cannot compare this study with the champion. Restore that data, or register "
            "under another name with `mlflow.model`."
        )
    only_theirs = np.flatnonzero(theirs.marks(data, *HELD_OUT) & ~ours.marks(data, "train", *HELD_OUT))
    pictures = [theirs.by_digest[data.images[at].digest].thumbnail for at in only_theirs]
    fair = ours.marks(data, *HELD_OUT) & ~theirs.marks(data, "train")
    fair[only_theirs] = ~given_away(pictures, *(side.thumbnails("train") for side in (ours, theirs)))
    images, _ = assign_groups(data.images, gathered.thumbnails)
    return replace(data, images=tuple(images)).take(np.flatnonzero(fair))
