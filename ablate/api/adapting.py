"""Plans a study that tracks, or that starts from a given detector."""

from dataclasses import replace
from pathlib import Path

from ..errors import InputError
from ..records.location import tracking_uri
from ..store.store import Store
from ..study.given import given_splits, is_given
from ..study.origin import Origin
from ..study.settings import Setting, Settings
from ..study.splits import Splits, load_splits
from ..study.study import Study
from ..study.tracking import check_clips, is_tracked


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
        file = file.but(seeds=(0,), search=file.search.but(confirm=0, stop_early=False))
    return replace(study, file=file)


def refuse_given(study: Study, command: str) -> None:
    if is_given(study):
        raise study.document.error(("detector",), f"{command} needs a study that trains. Use a plain `ablate run`.")


def splits_of(study: Study, store: Store) -> Splits:
    if is_given(study):
        from ..deploy.bundle import MANIFEST

        named = [study.base, *(level.settings for factor in study.factors for level in factor.levels)]
        any_bundle = any(Path(each["detector"].value, MANIFEST).exists() for each in named if "detector" in each)
        splits: Splits = given_splits(study, store if any_bundle else None)
    else:
        splits = load_splits(study, store)
    splits.notes += check_clips(study, splits.val)
    return splits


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
    from .prediction import locate_model  # loads Numba, which planning otherwise does without

    origin = Origin.of(study.folder)
    start = origin.cwd if named.place.startswith("--set ") else origin.folder
    uri = study.file.mlflow.uri and tracking_uri(Path(results), study.file.mlflow.uri, study.folder)
    path = (start / locate_model(str(named.value).replace("\\", "/"), results, tracking_uri=uri)).resolve()
    if not isinstance(named.value, str) or not path.exists():
        raise InputError(f"{named.place}: {path} does not exist. Give a bundle or a file of detections.")
    if path.is_relative_to(Path(results, study.name, "model").resolve()):
        raise InputError(f"{named.place}: this study replaces {path}. Name the bundle that it began with, or a copy.")
    settings["detector"] = Setting(str(path), named.place)
