"""Reading a user's data as it is."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..boxes.detections import Detections
from ..errors import InputError, suggest
from ..s3 import is_s3
from .classes import among, keep_classes, settle_typos
from .cleaning import clean
from .dataset import Dataset, Image, Problem
from .facts import inspect_images
from .groups import assign_groups, leak_problems
from .merging import merge, no_boxes, unite_classes, with_classes
from .mirror import mirror, pinned, with_addresses
from .readers.formats import read_labels
from .readers.labels import CLIP, Labels, class_key, counted, some
from .readers.tree import Tree
from .sources import Source, compile_pattern
from .splits import assign_splits


def load_dataset(data: str | Path | Sequence[Source], *, recorded: Mapping[str, str] | None = None) -> Dataset:
    """Reads a folder, a label file or several sources, here or in S3, in any format. `scenes` is the generated data.

    `recorded` maps an image's digest to the split that an earlier run gave it. Such an image never moves, unless the
    user's own split says so.
    """
    sources = [Source(path=Path(data))] if isinstance(data, str | Path) else list(data)
    if all(source.role == "heads" for source in sources):
        raise InputError("The data needs at least one source whose `role` is `objects`.")
    thumbnails: dict[str, bytes] = {}
    parts = [read_source(source, number, thumbnails) for number, source in enumerate(sources, 1)]
    dataset = join_sources(parts, sources)
    images, alike = assign_groups(dataset.images, thumbnails)
    train_only = np.repeat([source.split == "train" for source in sources], [len(part) for part in parts])
    images = assign_splits(images, np.asarray(dataset.labelled.any(axis=1)), train_only, recorded or {})
    leaks = tuple(leak_problems(images, alike))
    if any(is_s3(source.path) for source in sources):
        leaks = _addressed(leaks)
    return replace(dataset, images=tuple(images), problems=dataset.problems + leaks)


def read_source(source: Source, number: int, thumbnails: dict[str, bytes]) -> Dataset:
    """One source's images, with the splits and groups that it states. Their thumbnails are added to `thumbnails`."""
    try:
        with np.errstate(all="ignore"):  # damaged numbers are found by the checks, not by warnings
            return _read_source(source, number, thumbnails)
    except (InputError, OSError) as error:
        message = (
            f"{error.filename}: {error.strerror}." if isinstance(error, OSError) and error.filename else str(error)
        )
        raise InputError(with_addresses(message) if is_s3(source.path) else message) from error


def join_sources(parts: Sequence[Dataset], sources: Sequence[Source]) -> Dataset:
    known = {category.name for part in parts for category in part.classes}
    parts = [_narrow(part, source, known) for part, source in zip(parts, sources, strict=True)]
    dataset = merge(parts, [part.images[0].camera or f"source{number}" for number, part in enumerate(parts, 1)])
    return _mark_labelled(dataset, sources, [len(part) for part in parts])


def locate(path: Path) -> Path:
    """The folder or label file on this machine. For an S3 address, that is a mirror, brought up to date."""
    if is_s3(path):
        return mirror(path)
    if str(path) == "scenes" and not path.exists():
        from .scenes.folder import scenes_folder  # only generated data pays for this import

        return scenes_folder()
    found = Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111 (links are not followed)
    if not (found.is_dir() or found.is_file()):
        raise InputError(f"{path}: no such folder or file. Give a data set's folder or its label file.")
    return found


def _read_source(source: Source, number: int, thumbnails: dict[str, bytes]) -> Dataset:
    path = locate(source.path)
    tree = Tree(path)
    files = read_labels(path, tree, source)
    if not any(labels.images for labels in files):
        notes = " ".join(problem.message for labels in files for problem in labels.problems)
        raise InputError(f"{path}: the labels name no image. {notes or 'Check that the export is complete.'}")
    _refuse_relabelled(files)
    settle_typos(files, source.classes or ())
    unlisted = _unlisted_images(files, tree) if path.is_dir() else ()
    # A class that one split's file lacks is still labelled there.
    classes = unite_classes([labels.classes for labels in files])
    copies = {one.path: pinned(one.path) for labels in files for one in labels.images} if is_s3(source.path) else {}
    parts = []
    while files:
        labels = files.pop(0)
        facts = inspect_images([copies.get(image.path, image.path) for image in labels.images])
        thumbnails.update((one.digest, one.thumbnail) for one in facts)
        part = with_classes(clean(labels, facts), classes)
        part.labelled[:] = labels.labelled
        parts.append(part)
    dataset = merge(parts, [""] * len(parts))
    images, problems = _place_images(dataset, source, number, tree), dataset.problems + unlisted
    if copies:
        images, problems = tuple(replace(image, path=copies[image.path]) for image in images), _addressed(problems)
    return replace(dataset, images=images, problems=problems)


def _addressed(problems: Sequence[Problem]) -> tuple[Problem, ...]:
    return tuple(replace(one, file=with_addresses(one.file), message=with_addresses(one.message)) for one in problems)


def _narrow(dataset: Dataset, source: Source, known: set[str]) -> Dataset:
    """Keeps to the source's `classes` and `role`. `known` has the class names of all sources."""
    for name in source.classes or ():
        if class_key(name) not in map(class_key, known):
            raise InputError(f'{source.place}: `classes` lists "{name}", which the data lacks. {suggest(name, known)}')
    if source.classes is not None:
        dataset = keep_classes(dataset, source.classes, source.place)
    return _as_heads(dataset) if source.role == "heads" else dataset


def _refuse_relabelled(files: Sequence[Labels]) -> None:
    """Two label files for the same images are alternatives; reading both would count each image twice."""
    first: dict[tuple[str, str], Labels] = {}
    for labels in files:
        for image in labels.images:
            other = first.setdefault((image.path, image.split), labels)
            if other is not labels:
                raise InputError(
                    f"{other.files[0]} and {labels.files[0]} both label {image.name}. "
                    "Give the path of the file to use, or list one source per split."
                )


def _unlisted_images(files: Sequence[Labels], tree: Tree) -> tuple[Problem, ...]:
    """Images that lie beside labelled ones, but that no label mentions."""
    if files[0].format == "yolo":
        return ()  # its reader has decided about them
    listed = {tree.relative(image.path) for labels in files for image in labels.images}
    folders = {name.rpartition("/")[0] for name in listed}
    others = [name for name in tree.images.names if name not in listed and name.rpartition("/")[0] in folders]
    message = f"No labels mention {counted(len(others), 'image')} ({some(others)}). They are left out as unlabelled."
    return (Problem("unlabelled_images", str(tree.root), message),) if others else ()


def _place_images(dataset: Dataset, source: Source, number: int, tree: Tree) -> tuple[Image, ...]:
    cameras, groups = (_names(dataset, key, source, tree) for key in ("camera", "group"))
    split = "train" if source.role == "heads" else source.split
    images = []
    for image, camera, group in zip(dataset.images, cameras, groups, strict=True):
        # A clip's id holds only within its source; a group that the user named may span several.
        clip = f"{CLIP}{number} {image.group}" if image.group else ""
        side = image.split if split is None else split.replace("auto", "")
        images.append(
            replace(image, camera=camera or image.camera, group=f"named {group}" if group else clip, split=side)
        )
    return tuple(images)


def _names(dataset: Dataset, key: str, source: Source, tree: Tree) -> list[str]:
    """[images] what the source's `camera` or `group` calls each image; empty where a pattern does not match."""
    text = getattr(source, key) or ""
    pattern = compile_pattern(text)
    if pattern is None:
        return [text] * len(dataset)
    paths = [tree.relative(image.path) for image in dataset.images]
    matches = [pattern.search(path) for path in paths]
    if not any(matches):
        raise InputError(
            f'{source.place}: the `{key}` pattern "{text}" matches no image path, such as {paths[0]}. '
            "Use ? and * as in `C?_P??`, or a regular expression with the name in parentheses."
        )
    return ["/".join(filter(None, match.groups())) or match[0] if match else "" for match in matches]


def _as_heads(dataset: Dataset) -> Dataset:
    """A source that has head boxes beside its bodies gives those; in any other, the boxes are the heads."""
    flat = dataset.truth.flat
    heads = replace(dataset.truth, flat=Detections(flat.boxes, extras={"ignore": flat.extras["ignore"]}))
    return replace(
        dataset,
        classes=(),
        truth=no_boxes(len(dataset)),
        labelled=np.zeros((len(dataset), 0), bool),
        heads=heads if dataset.heads is None else dataset.heads,
        heads_labelled=np.asarray(dataset.labelled.any(axis=1)),
    )


def _mark_labelled(dataset: Dataset, sources: Sequence[Source], counts: Sequence[int]) -> Dataset:
    """A source may list a class that only other sources show: its images then count as free of that class."""
    for source, end, count in zip(sources, np.cumsum(counts), counts, strict=True):
        if source.classes is not None and source.role == "objects":
            dataset.labelled[end - count : end, among(dataset.classes, source.classes)] = True
    return dataset
