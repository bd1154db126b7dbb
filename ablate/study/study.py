"""Finds and reads a study file, and applies the command line over it."""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from typing import Any

from ..data.sources import Source
from ..errors import InputError, suggest
from ..metrics.catalog import metric_named
from ..s3 import is_s3
from .document import MAX_BYTES, Document, parse_document
from .factors import Factor, read_factors
from .origin import Origin
from .schema import DataLevel, Pretraining, StudyFile, validate
from .settings import SECTIONS, Setting, Settings, read_settings

_FOLDER_NAME = re.compile(r"\w(?:[\w .+()-]{0,98}[\w)])?")
# They share the results folder with studies.
RESERVED_NAMES = frozenset({"store", "mlflow.db", "mlflow-artifacts", "model-labelled"})


@dataclass(frozen=True)
class Study:
    file: StudyFile
    document: Document
    folder: Path  # relative paths start here, and the user's modules are found here
    base: Settings
    factors: tuple[Factor, ...]

    @property
    def name(self) -> str:
        return self.file.name


def shipped_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(str(files("ablate_search_spaces"))).glob("*.yaml"))}


def load_study(study: str | Path, data: str | Path | None = None, overrides: Mapping[str, Any] | None = None) -> Study:
    path = _find(study)
    document = _read(path, str(study))
    overrides = dict(overrides or {}) | ({} if data is None else {"data": str(data)})
    recipe_overrides = _override(document, overrides)
    if document.value.get("data") is None:
        raise InputError(f"{study}: no data set is named. Pass --data PATH, or add `data: PATH` to the study.")

    file = validate(StudyFile, document.value, lambda at: document.place(*at))
    if not _FOLDER_NAME.fullmatch(file.name) or file.name.lower() in RESERVED_NAMES:
        cause = (
            f'"{file.name}" cannot name a results folder. Use letters, digits, spaces and _ - . + (and not "store").'
        )
        raise document.error(("name",), cause)
    try:
        metric = metric_named(file.metric)
    except InputError as error:
        raise document.error(("metric",), str(error)) from None
    if file.convergence and (metric.needs_tracks or not metric.higher_is_better):
        cause = f"convergence follows a score that rises in training, and {file.metric} is none. Use a kind of AP."
        raise document.error(("convergence",), cause)
    folder = path.resolve().parent
    start = Origin.of(folder)

    def origin(*location: str) -> Path:
        return start.cwd if document.place(*location).startswith("--set ") else start.folder

    local = {name: given for name, given in file.baselines.items() if given.parts[:1] not in (("s3:",), ("models:",))}
    baselines = {name: origin("baselines", name) / start.expand(given) for name, given in local.items()}
    for name, given in baselines.items():
        if not given.exists():
            raise document.error(("baselines", name), f"{given} does not exist. Give a bundle or a detections file.")
    file = file.but(data=anchor(file.data, origin("data")), baselines=file.baselines | baselines)
    if "search" in file.model_fields_set and file.design != "search" and "design" not in overrides:
        raise document.error(("search",), "`search` has no effect without `design: search`.")
    factors = read_factors(file.factors, document, searched=file.design == "search")
    for factor in factors:
        for level in factor.levels:
            _anchor_settings(level.settings, origin("factors", factor.name))
    base = read_settings(file.base, document, ("base",))
    _anchor_settings(base, start.folder)
    _anchor_settings(recipe_overrides, start.cwd)
    _refuse_overridden(recipe_overrides, factors)
    return Study(file, document, folder, base | recipe_overrides, factors)


def study_name(path: Path) -> str:
    return str(_read(path, str(path)).value["name"])


def parse_overrides(assignments: list[str]) -> dict[str, Any]:
    """`KEY=VALUE` words, each value read as in a study file."""
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not (key.strip() and equals):
            raise InputError(f"--set {assignment}: write KEY=VALUE, such as train.epochs=2.")
        overrides[key.strip()] = parse_document(value, f"--set {key}").value
    return overrides


def _read(path: Path, source: str) -> Document:
    with path.open("rb") as handle:
        document = parse_document(handle.read(MAX_BYTES + 1), source)
    if not isinstance(document.value, dict):
        raise InputError(f"{source}: a study file holds keys and values, starting with `name:` and `data:`.")
    document.value.setdefault("name", path.stem)
    return document


def _find(study: str | Path) -> Path:
    shipped = shipped_studies()
    if Path(study).is_file():
        return Path(study)
    if str(study) in shipped:
        return shipped[str(study)]
    raise InputError(f"{study}: no such study file, and no shipped study of that name. {suggest(str(study), shipped)}")


def _override(document: Document, overrides: Mapping[str, Any]) -> Settings:
    """Writes study keys into the document, and returns the recipe keys."""
    settings: Settings = {}
    for key, given in overrides.items():
        value, place = json.loads(json.dumps(given, default=str)), f"--set {key}"
        head, _, rest = key.removeprefix("base.").partition(".")
        if head in SECTIONS or head not in StudyFile.model_fields:
            if head not in (*SECTIONS, "pretrain") and not rest:
                raise InputError(f'{place}: unknown key "{key}". {suggest(key, StudyFile.model_fields)}')
            settings |= read_settings({key.removeprefix("base."): value}, Document(place), ())
            continue
        location = (head, rest) if rest else (head,)
        document.places = {at: line for at, line in document.places.items() if at[: len(location)] != location}
        document.places[location] = place
        if not rest:
            document.value[head] = value
            continue
        inner = document.value[head] = dict(old) if isinstance(old := document.value.get(head), dict) else {}
        inner[rest] = value
        if head == "factors" and value is None:
            if rest not in (old or {}):
                raise InputError(f'{place}: the study has no factor "{rest}". {suggest(rest, old or ["(none)"])}')
            del inner[rest]
    return settings


def anchor(sources: tuple[Source, ...], folder: Path) -> tuple[Source, ...]:
    """Absolute paths, since workers run elsewhere. The embedded `scenes` is a name, unless such a path exists."""
    start = Origin.of(folder)

    def anchored(source: Source) -> Source:
        path = folder / start.expand(Path(str(source.path).replace("\\", os.sep)))
        if is_s3(source.path) or (str(source.path) == "scenes" and path not in start.own_scenes):
            return source
        return source.model_copy(update={"path": Path(os.path.normpath(path))})

    return tuple(map(anchored, sources))


def _anchor_settings(settings: Settings, folder: Path) -> None:
    if data := settings.get("data"):
        sources = validate(DataLevel, {"data": data.value}, lambda _: data.place).data
        settings["data"] = Setting(anchor(sources, folder), data.place)
    if (pretrain := settings.get("pretrain")) and pretrain.value:
        asked = validate(Pretraining, pretrain.value, lambda _: pretrain.place)
        settings["pretrain"] = Setting(asked.but(data=anchor(asked.data, folder)), pretrain.place)


def _refuse_overridden(overrides: Settings, factors: tuple[Factor, ...]) -> None:
    for factor in factors:
        for key in overrides.keys() & factor.keys:
            raise InputError(
                f'--set {key}: the factor "{factor.name}" ({factor.place}) also sets it. '
                f"Change that factor with --set 'factors.{factor.name}=[...]', or drop it with "
                f"--set factors.{factor.name}=null."
            )
