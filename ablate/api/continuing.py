"""A retraining is an ordinary study. This writes it: each member of the champion, continued on the data of today."""

import math
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from ..data.dataset import Dataset
from ..data.load import locate
from ..data.snapshot import SUFFIX, write_snapshot
from ..data.sources import Source
from ..errors import InputError
from ..records.lineage import CODE, Lineage
from ..records.registry import Registry
from ..store.keys import digest
from ..store.store import Store
from ..study.document import parse_document
from ..study.schema import DataLevel, validate
from ..study.study import anchor
from ..study.trainers import load_trainer, search_folder

RATE_FACTORS = (1, 1 / 3, 3, 1 / 10, 1 / 2, 2, 1 / 5, 1 / 30)  # of the champion's own, in the order that they are added
SETTABLE = ("input", "loss", "train", "predict", "suppress", "seeds", "resources", "ensemble", "export")


def check_request(
    overrides: Mapping[str, Any], search: int, max_latency_ms: float | None, **amounts: float | None
) -> None:
    for key in overrides:
        if key.partition(".")[0] not in SETTABLE or key in ("train.start_from", "export"):
            raise InputError(f"--set {key}: a retraining keeps the champion's network and metric. Run a new study.")
    if not 1 <= search <= len(RATE_FACTORS):
        raise InputError(f"--search {search}: give from 1 to {len(RATE_FACTORS)} learning rates.")
    if max_latency_ms is not None and not 0 < max_latency_ms < math.inf:
        raise InputError(f"--max-latency-ms {max_latency_ms}: give a number above 0.")
    for name, amount in amounts.items():
        if amount is not None and not 0 <= amount < math.inf:
            raise InputError(f"--{name} {amount}: give a number from 0.")


def given_sources(data: str | Path | Sequence[str | Path | Source]) -> list[Source]:
    """Each is a source, a path, or a YAML file that lists sources under `data` or `sources`, as a study file does."""
    sources: list[Source] = []
    for given in [data] if isinstance(data, str | Path) else data:
        source = given if isinstance(given, Source) else Source(path=Path(given))
        sources += _listed_in(source.path) or anchor((source,), Path.cwd())
    if not sources:
        raise InputError("No data is named. Pass --data PATH.")
    for source in sources:
        locate(source.path)
    return sources


def write_study(
    registry: Registry,
    store: Store,
    lineage: Lineage,
    data: Dataset,
    overrides: Mapping[str, Any],
    search: int,
    max_latency_ms: float | None,
) -> tuple[Path, dict[str, Any]]:
    """The study file, and what to set over it."""
    about, overrides = lineage.about, dict(overrides)
    plain = re.sub(r"[^\w.-]", "_", registry.name).lstrip(".-")[:60]
    name = f"{plain}-retrain" if plain == registry.name else f"{plain}{digest(registry.name)[:6]}-retrain"
    folder = store.local_results / name / "study"
    folder.mkdir(parents=True, exist_ok=True)
    if (lineage.folder / CODE).is_dir():
        shutil.copytree(lineage.folder / CODE, folder, dirs_exist_ok=True)
    search_folder(folder)
    write_snapshot(data, folder / f"data{SUFFIX}")

    rate, levels = overrides.pop("train.lr", None) if search > 1 else None, {}
    for number, member in enumerate(about.members, 1):
        settings = {key: value for key, value in member.settings.items() if key not in overrides}
        settings["trainer"] = member.trainer
        if load_trainer(member.trainer).abilities.warm_start:
            settings["train.start_from"] = lineage.put_in(store, member)
        own = rate or member.manifest["settings"].get("train.lr")
        if search > 1 and not isinstance(own, int | float):
            raise InputError(f"--search {search}: it varies train.lr, and that is no number here. Leave it out.")
        label = f"member {number}" if len(about.members) > 1 else ""
        for factor in RATE_FACTORS[:search]:
            searched = {"train.lr": float(f"{own * factor:.3g}")} if search > 1 else {}
            levels[" ".join(filter(None, [label, *(f"lr {lr}" for lr in searched.values())]))] = settings | searched

    study = about.study | {"name": name, "data": f"data{SUFFIX}", "seeds": 1, "ensemble": False}
    study |= {"factors": {"from": levels}} if len(levels) > 1 else {"base": levels[""]}
    if len(about.members) > 1:  # its members, or some of them, are fused anew
        kept = asked if isinstance(asked := about.study.get("ensemble"), dict) else {}
        limits = {"max_members": len(about.members), "max_latency_ms": max_latency_ms}
        study["ensemble"] = kept | limits | {"weights": None, "augment": 0}
    (path := folder / "study.yaml").write_text(yaml.safe_dump(study, sort_keys=False, default_style=None), "utf-8")
    return path, overrides | {"mlflow.uri": registry.uri, "mlflow.experiment": about.experiment}


def _listed_in(path: Path) -> tuple[Source, ...]:
    """Nothing for a data set's own file, such as YOLO's data.yaml."""
    if path.suffix.lower() not in (".yaml", ".yml"):
        return ()
    document = parse_document(locate(path).read_bytes(), str(path))
    key = next((key for key in ("data", "sources") if isinstance(document.value, dict) and key in document.value), None)
    if key is None:
        return ()
    listed = validate(DataLevel, {"data": document.value[key]}, lambda at: document.place(key, *at[1:]))
    return anchor(listed.data, path.absolute().parent)
