"""What `ablate run` does otherwise for a study that tracks, or that starts from a given detector."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from ..analysis.baselines import Baseline
from ..data.writing import replacing
from ..deploy.bundle import MANIFEST, Bundle
from ..deploy.runtime import write_runtime
from ..errors import InputError
from ..metrics.matches import as_tracked, match
from ..recipe import Track
from ..report.card import CARD, write_card
from ..store.files import atomic
from ..store.keys import digest
from ..store.store import Store
from ..study.given import given_splits, is_given
from ..study.origin import Origin
from ..study.plan import Plan
from ..study.settings import Setting, Settings
from ..study.splits import Splits, load_splits
from ..study.study import Study
from ..study.tracking import check_clips, is_tracked
from ..study.trials import Trial
from ..video.settings import resolve_track, with_threshold
from .prediction import locate_model

PUBLISHED = "published SORT"
TRACKER_FILE = "tracker.yaml"


def adapted(study: Study, results: str | Path) -> Study:
    """With every `detector` located, and without what such a study has no use for: seeds, and an ensemble."""
    file, document = study.file, study.document
    if file.detector or ("detector" in file.model_fields_set and not is_given(study)):
        named = Setting(file.detector or _public_detections(study), document.place("detector"))
        study = replace(study, base=study.base | {"detector": named})
    if not (is_tracked(study) or is_given(study)):
        return study
    if file.ensemble and "ensemble" in file.model_fields_set:
        cause = "this study builds no ensemble. Build one in a study of detectors, and name its bundle as `detector`."
        raise document.error(("ensemble",), cause)
    file = file.but(ensemble=None)
    if is_given(study):
        if "trainer" in file.model_fields_set:
            raise document.error(("trainer",), "a study has a `trainer` or a `detector`, not both. Remove one.")
        if file.design == "search" and (file.search.times_trials or any("detector" in f.keys for f in study.factors)):
            raise document.error(("design",), "a search can neither time nor choose given detectors. Use `factorial`.")
        for settings in (study.base, *(level.settings for factor in study.factors for level in factor.levels)):
            _locate(settings, study, results)
        file = file.but(seeds=(0,), search=file.search.but(confirm=0))
    return replace(study, file=file)


def splits_of(study: Study, store: Store) -> Splits:
    if is_given(study):
        named = [study.base, *(level.settings for factor in study.factors for level in factor.levels)]
        any_bundle = any(Path(each["detector"].value, MANIFEST).exists() for each in named if "detector" in each)
        splits: Splits = given_splits(study, store if any_bundle else None)
    else:
        splits = load_splits(study, store)
    splits.notes += check_clips(study, splits.val)
    return splits


def tracked_baselines(plan: Plan, baselines: dict[str, Baseline]) -> dict[str, Baseline]:
    """Behind the default tracker, unless they have ids; and SORT as published, behind the first trial's detector."""
    first = next((trial for trial in plan.trials if trial.clips and trial.thresholds()), None)
    if first is None:
        return {} if is_tracked(plan.study) else baselines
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
    if folder.exists() and any(folder.iterdir()) and not (folder / MANIFEST).exists():
        raise InputError(f"{folder}: the bundle goes here, but the folder holds something else. Move it away.")
    bundle = Bundle.read(source)
    if track := best.tracker():
        figures = {"val": summary["best"]["metrics"], "held_out": summary["best"]["held_out"]}
        card = bundle.card | {"tracking": {"study": plan.study.name, "metric": summary["metric"], **figures}}
        bundle = bundle.but(key=digest(bundle.key, track.model_dump(mode="json")), track=track, card=card)
    with replacing(folder) as draft:
        draft.mkdir()
        for file in {member.file for member in bundle.members}:
            shutil.copyfile(source / file, draft / file)
        bundle.write(draft)
        write_runtime(bundle, draft)
        if (source / CARD).exists():
            write_card(bundle, draft)
    return str(folder)


def _public_detections(study: Study) -> str:
    """Where MOTChallenge keeps them."""
    usual = study.file.data[0].path / "det" / "det.txt"
    if len(study.file.data) > 1 or not usual.is_file():
        cause = "name a bundle or a file of detections, as in --set detector=results/quick/model."
        raise study.document.error(("detector",), cause)
    return str(usual)


def _locate(settings: Settings, study: Study, results: str | Path) -> None:
    if (named := settings.get("detector")) is None:
        return
    origin = Origin.of(study.folder)
    start = origin.cwd if named.place.startswith("--set ") else origin.folder
    path = (start / locate_model(str(named.value).replace("\\", "/"), results)).resolve()
    if not isinstance(named.value, str) or not path.exists():
        raise InputError(f"{named.place}: {path} does not exist. Give a bundle or a file of detections.")
    if path.is_relative_to(Path(results, study.name, "model").resolve()):
        raise InputError(f"{named.place}: this study replaces {path}. Name the bundle that it began with, or a copy.")
    settings["detector"] = Setting(str(path), named.place)
