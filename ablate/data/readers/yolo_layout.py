"""Where a YOLO data set keeps its class names, images and label files."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import yaml

from ...errors import InputError
from ..dataset import Problem
from ..limits import MAX_NESTING
from ..pixels import IMAGE_SUFFIXES
from ..sources import MissingLabels
from .text import filled_lines, read_text
from .tree import Tree, clean_name, split_of_folder, suffix_of, walk

NAME_FILES = ("classes.txt", "obj.names", "classes.names", "labels.txt", "_darknet.labels")
_NOT_LABELS = re.compile(r"(classes|labels|train|val|valid|test|readme.*|licen[cs]e.*|notes|requirements)\.txt", re.I)

Places = str | list[str] | None


class Config(msgspec.Struct):
    names: list[str] | dict[int, str] | None = None
    path: str | None = None
    train: Places = None
    val: Places = None
    valid: Places = None
    test: Places = None
    kpt_shape: tuple[int, int] | None = None
    missing_labels: MissingLabels | None = None


@dataclass
class Layout:
    config: Config
    names: dict[int, str]
    pairs: list[tuple[Path, Path | None, str]] = field(default_factory=list)  # image, label file, split
    problems: list[Problem] = field(default_factory=list)


class _KeysOnce(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping, seen = super().construct_mapping(node, deep), set()
        for key, _ in node.value:
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f'the key "{key.value}" is given twice', problem_mark=key.start_mark)
            seen.add(key.value)
        return mapping


def is_label_file(name: str) -> bool:
    return suffix_of(name) == ".txt" and not _NOT_LABELS.fullmatch(name.rpartition("/")[2])


def class_names(files: list[Path]) -> dict[int, str]:
    """From the first list of names among these files."""
    lists = [file for file in files if file.name.lower() in NAME_FILES]
    return dict(enumerate(name for _, name in filled_lines(lists[0]))) if lists else {}


def find_layout(config_file: Path | None, tree: Tree) -> Layout:
    config = _read_config(config_file) if config_file else Config()
    names = dict(enumerate(config.names)) if isinstance(config.names, list) else config.names
    layout = Layout(config, names or class_names(tree.files(".txt", ".names", ".labels")))
    places = {"train": config.train, "val": config.val or config.valid, "test": config.test}
    if config_file is None or not any(places.values()):
        pairs = _pair([tree.root / name for name in tree.images.names], tree.files(".txt"))
        layout.pairs = [(image, label, split_of_folder(tree.relative(label or image))) for image, label in pairs]
        return layout
    if places["val"] == places["train"]:
        message = "train and val are the same images, so a part of them is set aside as val."
        layout.problems.append(Problem("val_is_train", str(config_file), message))
        places["val"] = None
    if places["test"] in (places["val"], places["train"]):
        places["test"] = None
    for split, entries in places.items():
        for entry in [entries] if isinstance(entries, str) else entries or []:
            if not entry:
                continue
            place = _resolve(entry, config_file.parent, config.path)
            if place is None:
                message = f'The {split} images, "{entry}", are not there.'
                layout.problems.append(Problem("missing_split", str(config_file), message))
            else:
                layout.pairs += [(image, label, split) for image, label in _pairs_at(place, config_file.parent)]
    return layout


def _read_config(file: Path) -> Config:
    text = read_text(file)
    try:
        depth = 0
        for event in yaml.parse(text, yaml.BaseLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_NESTING:
                raise InputError(f"{file}: nested more than {MAX_NESTING} levels deep, which is the limit.")
        # The base loader leaves every value as text, so a class may be called `no` or `007`.
        content: Any = yaml.load(text, _KeysOnce)
        if isinstance(content, dict):
            content = {key: value for key, value in content.items() if value not in ("", "null", "~")}
        return msgspec.convert(content, Config, strict=False)
    except (yaml.YAMLError, msgspec.ValidationError, UnicodeError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{file}:{mark.line + 1}" if mark else file
        cause = getattr(error, "problem", error)
        raise InputError(f"{place}: {cause}. A YOLO data file holds `train`, `val` and `names`.") from error


def _resolve(entry: str, folder: Path, base: str | None) -> Path | None:
    """Exports carry paths from the machine that made them, so the longest ending that exists here is taken."""
    parts = clean_name(entry).split("/")
    endings = ["/".join(parts[start:]) for start in range(len(parts)) if parts[start] not in ("", "..")]
    stated = [folder / clean_name(base or "") / clean_name(entry), folder / clean_name(entry)]
    # valid/images must not be taken for a plain images folder that holds every split.
    split = split_of_folder("/".join([*parts[-2:], ""]))
    inside = [folder / ending for ending in endings if not split or split_of_folder(f"{ending}/") == split]
    # Roboflow writes ../train/images for a folder that lies beside the file.
    candidates = inside[:1] + stated + inside if parts[0] == ".." else stated + inside
    return next((Path(os.path.normpath(path)) for path in candidates if os.path.exists(path)), None)  # noqa: PTH110


def _pairs_at(place: Path, root: Path) -> list[tuple[Path, Path | None]]:
    """`place` is a folder of images, or a text file that lists them."""
    if place.is_dir():
        files = [place / name for name in sorted(walk(place))]
        labels = _label_folder(place)
        beside = [] if labels == place else [labels / name for name in sorted(walk(labels))]
        return _pair([file for file in files if file.suffix.lower() in IMAGE_SUFFIXES], beside + files)
    names = sorted({clean_name(name).replace("\0", "") for _, name in filled_lines(place)})
    images = [_resolve(name, place.parent, None) or _resolve(name, root, None) or root / name for name in names]
    folders = {folder for image in images for folder in (_label_folder(image.parent), image.parent)}
    pairs = _pair(images, [folder / name for folder in sorted(folders) for name in walk(folder, 0)])
    return pairs[: len(images)]


def _label_folder(folder: Path) -> Path:
    parts = list(folder.parts)
    for index in reversed(range(len(parts))):
        if parts[index].lower() == "images":
            options = (Path(*parts[:index], name, *parts[index + 1 :]) for name in ("labels", "Labels"))
            return next(filter(os.path.isdir, options), folder)
    return folder


def _key(file: Path) -> str:
    """What an image and its label file have in common."""
    return re.sub(r"/(images|labels|jpegimages)(?=/)", "/*", file.as_posix().rpartition(".")[0].casefold())


def _pair(images: list[Path], files: list[Path]) -> list[tuple[Path, Path | None]]:
    """Each image with its label file, and then the label files whose image is missing."""
    texts = {_key(file): file for file in reversed(files) if file.suffix.lower() == ".txt"}
    keys = [_key(image) for image in images]
    pairs = [(image, texts.get(key)) for image, key in zip(images, keys, strict=True)]
    orphans = [texts[key] for key in sorted(texts.keys() - set(keys)) if is_label_file(texts[key].name)]
    return pairs + [(file.with_suffix(".jpg"), file) for file in orphans]
