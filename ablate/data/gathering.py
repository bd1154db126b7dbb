"""A model's earlier data and what has arrived since, as one data set that holds each image once."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..boxes.detections import Array
from ..errors import InputError
from .arrivals import by_camera, reachable, when_settled
from .dataset import Category, Dataset, Image
from .facts import digest_of
from .groups import members
from .ledger import HELD_OUT, Ledger, label_keys
from .load import join_sources, read_source
from .merging import unite_classes, with_classes
from .readers.labels import class_key
from .readers.text import contains
from .sources import Source


@dataclass(frozen=True)
class Known:
    """The data behind a model."""

    sources: tuple[Source, ...]
    classes: tuple[Category, ...]
    ledger: Ledger
    shown: tuple[str, ...] = ()  # the classes that had objects


class Loss(NamedTuple):
    name: str  # of a camera or a class
    text: str


@dataclass(frozen=True)
class Gathered:
    known: Known
    data: Dataset  # splits and groups are those that the files state; the model's classes come first
    sources: tuple[Source, ...]
    source_of: Array  # [images]
    thumbnails: dict[str, bytes]

    @cached_property
    def labels(self) -> list[str]:
        return label_keys(self.data)

    @property
    def key(self) -> str:
        pairs = {f"{image.digest} {labels}" for image, labels in zip(self.data.images, self.labels, strict=True)}
        return digest_of(" ".join(sorted(pairs)).encode())

    @cached_property
    def changed(self) -> Array:
        """[images] those that are new, or whose labels have been corrected."""
        pairs = zip((image.digest for image in self.data.images), self.labels, strict=True)
        return np.array([pair not in self.known.ledger.labelled for pair in pairs], bool)

    @property
    def changes(self) -> dict[str, dict[str, int]]:
        """How many images are `new` and how many `corrected`, for each camera that has either."""
        found: dict[str, dict[str, int]] = {}
        for image in compress(self.data.images, self.changed):
            had_labels = (entry := self.known.ledger.by_digest.get(image.digest)) and entry.labels
            found.setdefault(image.camera, {"new": 0, "corrected": 0})["corrected" if had_labels else "new"] += 1
        return dict(sorted(found.items()))

    def losses(self, held_out: Sequence[Image]) -> list[Loss]:
        """What the gate could no longer see get worse: cameras with under half their held-out images, and classes."""
        ledger, losses = self.known.ledger, []
        before = [entry for entry in ledger.among(*HELD_OUT) if entry.labels]
        now = Counter((ledger.by_digest.get(image.digest) or image).camera for image in held_out)
        for camera, own in sorted(members(entry.camera for entry in before).items()):
            if 2 * now[camera] < len(own):
                place = self.known.sources[before[own[0]].source].place
                text = f"{place}: only {now[camera]} of the {len(own)} held-out images of the camera {camera} are left."
                losses.append(Loss(camera, text))
        left = set(map(class_key, shown_classes(self.data)))
        for name in (name for name in self.known.shown if class_key(name) not in left):
            losses.append(Loss(name, f'No image now shows the class "{name}", which the champion detects.'))
        return losses


def shown_classes(data: Dataset) -> tuple[str, ...]:
    return tuple(data.classes[label].name for label in np.unique(data.objects.flat.labels))


def gather_settled(given: Sequence[Source], known: Known, seconds: float, note: Callable[[str], None]) -> Gathered:
    watched = [*given, *filter(reachable, known.sources)]
    return when_settled(watched, lambda: gather(given, known), lambda found: found.data.images, seconds, note)


def gather(given: Sequence[Source], known: Known) -> Gathered:
    """Where an image is in several sources, the first counts; the `given` ones come before the model's own."""
    options = {source.path: source for source in known.sources}

    def as_before(source: Source) -> Source:
        return options.get(source.path, source) if _is_bare(source) else source

    roots = {as_before(one): root for source in given for one, root in by_camera(as_before(source)).items()}
    paths = {source.path for source in (*given, *roots)}
    for source in (source for source in known.sources if source.path not in paths and reachable(source)):
        roots |= {one: root for one, root in by_camera(source).items() if one.path not in paths}

    thumbnails: dict[str, bytes] = {}
    read = [_read(*place, number, known, thumbnails) for number, place in enumerate(roots.items(), 1)]
    sources, parts = [source for source, _ in read], [part for _, part in read]
    data = join_sources(parts, sources)
    source_of = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
    kept = _each_once(data, source_of)
    data, source_of = data.take(kept), source_of[kept]

    folders = [root.name for root in roots.values()]

    def named(image: Image, source: int) -> Image:
        entry = known.ledger.by_digest.get(image.digest)
        return replace(image, camera=image.camera or (entry and entry.camera) or folders[source])

    classes = unite_classes([known.classes, data.classes])
    data = with_classes(replace(data, images=tuple(map(named, data.images, source_of.tolist()))), classes)
    used, source_of = np.unique(source_of, return_inverse=True)
    return Gathered(known, data, tuple(sources[index] for index in used), source_of, thumbnails)


def _each_once(data: Dataset, source_of: Array) -> Array:
    """The indices of the usable images. A later source's copy stays only if it labels other classes."""
    only_heads = ~data.labelled.any(axis=1) & (False if data.heads_labelled is None else data.heads_labelled)
    subjects = np.column_stack([data.labelled, only_heads])  # [images, classes + 1]
    keep = np.array([bool(image.digest) for image in data.images], bool) & subjects.any(axis=1)
    for copies in members(image.digest for image in data.images).values():
        for at, copy in enumerate(copies[1:], 1):
            earlier = [other for other in copies[:at] if source_of[other] != source_of[copy]]
            keep[copy] &= not (subjects[earlier] & subjects[copy]).any()
    return np.flatnonzero(keep)


def _is_bare(source: Source) -> bool:
    return source == Source(path=source.path)


def _read(
    source: Source, root: Path, number: int, known: Known, thumbnails: dict[str, bytes]
) -> tuple[Source, Dataset]:
    """A bare path that turns out to be an earlier source, moved, gets that source's `camera`, `group` and so on."""
    part = _read_arrived(source, root, number, known.ledger, thumbnails)
    if _is_bare(source):
        here = {image.digest for image in part.images}
        for index, earlier in enumerate(known.sources):
            own = [] if _is_bare(earlier) else [e.digest in here for e in known.ledger.entries if e.source == index]
            if 2 * sum(own) > len(own):
                moved = earlier.model_copy(update={"path": source.path})
                with suppress(InputError):  # its patterns fit no path here
                    return moved, _read_arrived(moved, root, number, known.ledger, thumbnails)
    return source, part


def _read_arrived(source: Source, root: Path, number: int, ledger: Ledger, thumbnails: dict[str, bytes]) -> Dataset:
    """A YOLO image may be waiting for its label file. It is background only if it was so before, or by a setting."""
    configs = (file for pattern in ("*.yaml", "*.yml") for file in root.glob(pattern))
    if source.missing_labels or any(contains(file, rb"missing_labels") for file in configs):
        return read_source(source, number, thumbnails)
    part = read_source(source.model_copy(update={"missing_labels": "empty"}), number, thumbnails)
    if part.format != "yolo" or not any(problem.kind == "unlabelled_images" for problem in part.problems):
        return part
    with_files = read_source(source.model_copy(update={"missing_labels": "skip"}), number, thumbnails)
    paths, rows = {image.path for image in with_files.images}, zip(part.images, label_keys(part), strict=True)
    sure = [image.path in paths or (image.digest, labels) in ledger.labelled for image, labels in rows]
    return replace(part.take(np.flatnonzero(sure)), problems=with_files.problems)
