"""The files that a job takes along: our packages, the study, and the user's code that it names."""

import importlib.util
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from glob import glob
from importlib.metadata import Distribution, distribution, entry_points
from pathlib import Path
from typing import Any

from ..data.readers.tree import walk
from ..errors import InputError
from ..plugins import is_plugin
from ..store.code import OWN_PACKAGES, code_digests
from ..study.study import Study
from ..study.trainers import ENTRY_POINTS, search_folder

PACKAGES = (*sorted(OWN_PACKAGES), "ablate_search_spaces")
STUDY_FOLDER = "study"  # not the working folder itself, whose modules would hide libraries
MAX_BYTES = 100_000_000  # Ray's job server takes no larger upload
MAX_DEPTH = 64


@dataclass
class Luggage:
    """Files, or their text, by their names in the job's working folder."""

    files: dict[Path, Path | str] = field(default_factory=dict)

    def add(self, path: Path, name: Path) -> None:
        """A file, or a folder without its hidden files."""
        inner = walk(path, MAX_DEPTH) if path.is_dir() else [""]
        self.files |= {name / each: path / each for each in inner if "__pycache__" not in each.split("/")}

    def add_module(self, name: str, folder: Path = Path()) -> None:
        for place in _places(name):
            self.add(place, folder / (name if place.is_dir() else place.name))

    def add_metadata(self, package: Distribution) -> None:
        """So that its version and its entry points are found where it is not installed."""
        folder = Path(f"{package.name.replace('-', '_')}-{package.version}.dist-info")
        self.files[folder / "METADATA"] = package.read_text("METADATA") or package.read_text("PKG-INFO") or ""
        for name in ("entry_points.txt", "licenses/LICENSE"):
            self.files[folder / name] = package.read_text(name) or ""

    def write(self, folder: Path) -> Path:
        sizes = {source: source.stat().st_size for source in self.files.values() if isinstance(source, Path)}
        if (total := sum(sizes.values())) > MAX_BYTES:
            raise InputError(
                f"The job's files hold {total / 1e6:,.0f} MB, and Ray takes {MAX_BYTES / 1e6:.0f}. The largest is "
                f"{max(sizes, key=sizes.__getitem__)}. Keep data and weights in S3 or on a shared path."
            )
        folder.mkdir()
        for name, source in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, folder / name) if isinstance(source, Path) else (folder / name).write_text(
                source, "utf-8"
            )
        return folder


def own_luggage() -> Luggage:
    luggage = Luggage()
    for package in PACKAGES:
        luggage.add_module(package)
    luggage.add_metadata(distribution("ablate"))
    return luggage


def add_code_of(study: Study, luggage: Luggage) -> None:
    """The modules and files that the study names, and what they import, but for installed libraries."""
    search_folder(study.folder)
    settings = [study.base, *(level.settings for factor in study.factors for level in factor.levels)]
    trainers = {study.file.trainer, *(str(each["trainer"].value) for each in settings if "trainer" in each)}
    for entry in entry_points(group=ENTRY_POINTS):
        if entry.name in trainers and entry.dist and entry.dist.name != "ablate":
            trainers.add(f"{entry.module}:{entry.attr}")
            luggage.add_metadata(entry.dist)
    texts = list(_texts([setting.value for each in settings for setting in each.values()]))
    roots = [*_modules(trainers), *(module for module in _modules(texts) if not _is_library(module))]
    for file in _named_files(texts, study.folder):
        luggage.add(study.folder / file, STUDY_FOLDER / file)
        if file.suffix == ".py" and all(map(str.isidentifier, parts := file.with_suffix("").parts)):
            roots += [] if _is_library(parts[0]) else [".".join(parts)]
    for name in sorted({module.partition(".")[0] for module in [*roots, *code_digests(roots)]} - OWN_PACKAGES):
        beside = any(place.parent == study.folder for place in _places(name))
        luggage.add_module(name, Path(STUDY_FOLDER if beside else ""))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, list):
        yield from (text for item in value for text in _texts(item))
    elif isinstance(value, str):
        yield value


def _modules(names: Iterable[str]) -> list[str]:
    return [name.partition(":")[0] for name in names if is_plugin(name)]


def _named_files(texts: list[str], folder: Path) -> Iterator[Path]:
    """Those in `folder` that a setting names: a configuration file, a pattern of files, or the script in a command."""
    for text in texts:
        words = {text, *re.split(r"""[\s="']+""", text)}
        words.update(f"{module.replace('.', '/')}.py" for module in re.findall(r"(?<!\S)-m\s+(\S+)", text))
        for word in (word for word in words if not Path(word).is_absolute() and ".." not in Path(word).parts):
            with suppress(OSError, ValueError):  # not a file's name
                names = glob(word, root_dir=folder, recursive=True)  # noqa: PTH207 (Path.glob matches hidden files)
                yield from [Path(name) for name in names if (folder / name).is_file()]


def _is_library(module: str) -> bool:
    return any(place.parent.name.endswith("-packages") for place in _places(module.partition(".")[0]))


def _places(name: str) -> list[Path]:
    """A top-level module's file, or a package's folders. None if only the cluster has it."""
    if (spec := importlib.util.find_spec(name)) is None:
        return []
    file = [spec.origin] if spec.origin and spec.has_location else []
    return [Path(place) for place in spec.submodule_search_locations or file]
