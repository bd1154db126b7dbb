"""Other ways to run a trial's training: mirrored, at other resolutions, and with other suppression.

They are candidates for what ships. They are not trials, and so enter no effect.
"""

from dataclasses import dataclass, replace
from typing import Any

from ..metrics.catalog import metric_named
from ..plugins import is_plugin
from ..store.keys import digest
from ..study.schema import StudyFile
from ..study.trainers import load_trainer
from ..study.trials import Trial, describe_levels
from .outcomes import Outcome

Changes = dict[str, Any]  # JSON values of `predict` and `suppress` keys, dotted

SCALE_RANGE = (0.25, 4)  # what `predict.scales` accepts
SUPPRESSIONS = {"nms": (0.3, 0.45, 0.6), "soft_nms": (0.3, 0.5), "wbf": (0.45, 0.6, 0.7)}


def varied(trial: Trial, changes: Changes) -> Trial:
    """The same training under other settings, with stages of its own."""
    if not changes:
        return trial
    own = {
        name: {key.partition(".")[2]: value for key, value in changes.items() if key.startswith(f"{name}.")}
        for name in ("predict", "suppress")
    }
    sections = {name: getattr(trial.recipe, name) for name in own}
    recipe = trial.recipe.but(**{name: type(old)(**dict(old) | own[name]) for name, old in sections.items()})

    def renamed(name: str, settings: Changes) -> str:
        return f"{name.partition('/')[0]}/{digest(name, settings)}.{name.rpartition('.')[2]}" if settings else name

    stages = {
        split: replace(
            old,
            candidates=renamed(old.candidates, own["predict"]),
            **{part: renamed(getattr(old, part), changes) for part in ("detections", "matches", "metrics", "latency")},
        )
        for split, old in trial.stages.items()
    }
    return replace(trial, recipe=recipe, stages=stages)


def describe_member(member: dict[str, Any]) -> str:
    """A member of a summary, without the levels that its changes replace."""
    levels = {name: level for name, level in member["levels"].items() if name not in member["changes"]}
    words = [describe_levels(levels), f"seed {member['seed']}", describe_changes(member["changes"])]
    return ", ".join(filter(None, words))


def describe_changes(changes: Changes) -> str:
    """As in `mirrored, wbf at IoU 0.55`."""
    words = ["mirrored"] * ("predict.flip" in changes)
    if scales := changes.get("predict.scales"):
        words.append(f"{'/'.join(f'{scale:g}' for scale in scales)} x its size")
    if method := changes.get("suppress.method"):
        words.append(f"{method} at IoU {changes['suppress.iou']:g}")
    return ", ".join(words)


@dataclass(frozen=True)
class Augmentation:
    """A trial's network, shown the images in another way. That takes a worker."""

    place: int  # of the trial, in the summary
    source: Trial
    changes: Changes

    @property
    def trial(self) -> Trial:
        return varied(self.source, self.changes)

    @property
    def record(self) -> str:
        """Holds its `cost`, as a multiple of the trial's latency; or the `cause` for which it could not be run."""
        return f"augmentations/{digest([stages.candidates for stages in self.trial.stages.values()])}.json"

    def result(self) -> dict[str, Any]:
        """Empty until it has been tried, and again if its boxes were deleted."""
        store = self.source.training.folder.store
        result = store.get(self.record) or {}
        is_whole = "cost" not in result or all(store.has(stages.candidates) for stages in self.trial.stages.values())
        return result if is_whole else {}


def latency_limit(file: StudyFile) -> float | None:
    """Of what ships, in milliseconds per image."""
    limits = [file.search.latency_limit, file.ensemble.max_latency_ms if file.ensemble else None]
    return min(filter(None, limits), default=None)


def eligible(outcomes: list[Outcome], file: StudyFile) -> list[int]:
    """The places of the trials that may ship."""
    limit = latency_limit(file)
    return [
        place
        for place, each in enumerate(outcomes)
        if each.status == "ok" and (limit is None or (each.latency_ms is not None and each.latency_ms <= limit))
    ]


def augmentations(outcomes: list[Outcome], file: StudyFile) -> list[Augmentation]:
    """Those of the best trainings, each at its best trial, that the study has not run as trials."""
    settings = file.ensemble
    if settings is None or settings.weights:
        return []
    sign = 1 if metric_named(file.metric).higher_is_better else -1
    best: dict[str, int] = {}
    for place in sorted(eligible(outcomes, file), key=lambda place: -sign * outcomes[place].metrics[file.metric]):
        best.setdefault(outcomes[place].trial.training.key, place)
    wanted = []
    for place in list(best.values())[: settings.augment]:
        trial = outcomes[place].trial
        can = load_trainer(trial.training.variant.trainer).abilities
        if can.ordered or not can.new_images:
            continue
        predict = trial.recipe.predict
        options: list[Changes] = [] if predict.flip else [{"predict.flip": "only"}]
        for factor in dict.fromkeys(settings.scales):
            scales = [round(factor * scale, 4) for scale in predict.scales]
            if SCALE_RANGE[0] <= min(scales) and max(scales) <= SCALE_RANGE[1]:
                options.append({"predict.scales": scales})
        run = [each.trial.recipe.predict for each in outcomes if each.trial.training is trial.training]
        wanted += [Augmentation(place, trial, new) for new in options if varied(trial, new).recipe.predict not in run]
    return wanted


def suppressions(trial: Trial) -> list[Changes]:
    """The settings among which its suppression is tuned. None where that is the trainer's own, or the user's."""
    if is_plugin(trial.recipe.suppress.method) or not load_trainer(trial.training.variant.trainer).abilities.candidates:
        return []
    return [{"suppress.method": method, "suppress.iou": iou} for method, ious in SUPPRESSIONS.items() for iou in ious]
