"""Concludes a study that tracks: SORT as published as its baseline, and the chosen settings for use."""

import shutil
from typing import Any

import yaml

from ..analysis.baselines import Baseline
from ..data.writing import replacing
from ..deploy.bundle import MANIFEST, Bundle
from ..deploy.runtime import write_runtime
from ..engine.exporting import is_ours, refuse_occupied
from ..errors import InputError
from ..recipe import Track
from ..report.card import CARD, write_card
from ..store.files import atomic
from ..store.keys import digest
from ..study.given import is_given
from ..study.plan import Plan
from ..study.tracking import is_tracked
from ..study.trials import Trial
from ..video.settings import resolve_track, with_threshold

PUBLISHED = "published SORT"
TRACKER_FILE = "tracker.yaml"


def tracked_baselines(plan: Plan, baselines: dict[str, Baseline]) -> dict[str, Baseline]:
    """Behind the default tracker, unless they have ids; and SORT as published, behind the first trial's detector."""
    first = next((trial for trial in plan.trials if trial.clips and trial.thresholds()), None)
    if first is None:
        return {} if is_tracked(plan.study) else baselines
    from ..metrics.matches import as_tracked, match
    from ..video.clips import track_clips

    def tracked(found: Baseline, settings: Track) -> Baseline:
        if "track" in found["val"].flat.extras:
            return {split: as_tracked(boxes) for split, boxes in found.items()}
        settings = with_threshold(
            resolve_track(settings), match(plan.splits.val, found["val"], "f1").thresholds()["f1"]
        )
        return {split: track_clips(boxes, first.clips[split], settings) for split, boxes in found.items()}

    published = tracked({split: first.suppressed(split) for split in first.stages}, Track(preset="sort"))
    return {PUBLISHED: published} | {name: tracked(found, Track()) for name, found in baselines.items()}


def ship_tracker(plan: Plan, summary: dict[str, Any]) -> dict[str, Any]:
    """The summary's `tracker`; and with a given detector its `export`, which is a copy of the winning bundle."""
    best = summary["best"] and plan.trials[summary["best"]["trial"]]
    added: dict[str, Any] = {}
    if best and (track := best.tracker()):
        settings = track.model_dump(mode="json", exclude_none=True)
        with atomic(plan.folder / TRACKER_FILE) as partial:
            partial.write_text(yaml.safe_dump(settings, sort_keys=False), "utf-8")
        added["tracker"] = {"settings": settings, "file": str(plan.folder / TRACKER_FILE)}
    if is_given(plan.study):
        try:
            added["export"] = _copy_bundle(plan, best, summary) if best and plan.study.file.export else None
        except (InputError, OSError) as error:
            added |= {"export": None, "export_error": str(error)}
    return added


def _copy_bundle(plan: Plan, best: Trial, summary: dict[str, Any]) -> str | None:
    source, folder = best.training.variant.detector, plan.folder / "model"
    if source is None or not (source / MANIFEST).exists():
        return None
    refuse_occupied(folder, [folder.name] if folder.is_file() else [path.name for path in folder.glob("*")])
    bundle = Bundle.read(source)
    if track := best.tracker():
        figures = {"val": summary["best"]["metrics"], "held_out": summary["best"]["held_out"]}
        card = bundle.card | {"tracking": {"study": plan.study.name, "metric": summary["metric"], **figures}}
        bundle = bundle.but(key=digest(bundle.key, track.model_dump(mode="json")), track=track, card=card)

    def ours(place: str, names: list[str]) -> list[str]:
        return list(filter(is_ours, names)) if place == str(folder) else []

    with replacing(folder) as draft:
        folder.mkdir(exist_ok=True)
        shutil.copytree(str(folder), draft, symlinks=True, ignore=ours)  # the user's own files stay
        for file in {member.file for member in bundle.members}:
            shutil.copyfile(source / file, draft / file)
        bundle.write(draft)
        write_runtime(bundle, draft)
        if (source / CARD).exists():
            write_card(bundle, draft)
    return str(folder)
