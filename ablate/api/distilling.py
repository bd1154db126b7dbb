"""`ablate distill`: a teacher labels frames, and a study measures what its own model gains from them."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from ..boxes.detections import DetectionSet
from ..data.classes import class_table
from ..data.dataset import Dataset, Image
from ..data.facts import digest_of, inspect_images
from ..data.ledger import HELD_OUT, thumbnails_of
from ..data.readers.labels import counted, some
from ..data.resplitting import would_leak
from ..data.unlabelled import MODEL_LABELLED, encoded_frames, frame_files
from ..data.writing import coco_entries, encode_coco
from ..deploy.model import Model
from ..errors import InputError
from ..records.lineage import Lineage
from ..records.location import tracking_uri
from ..records.registry import LINEAGE, is_registry_uri, part_of
from ..store.code import code_key
from ..store.keys import digest, digest_images
from ..store.store import Store
from ..study.splits import load_splits
from ..study.study import load_study
from .observer import Observer
from .planning import open_store
from .prediction import locate_model
from .running import run

DOUBTFUL = 0.5  # of the threshold: a box between that and the threshold is neither object nor background


def distill(
    study: str | Path,
    teacher: str | Path,
    frames: str | Path | Sequence[str | Path],
    *,
    data: str | Path | None = None,
    set: Mapping[str, Any] | None = None,
    results: str | Path = "results",
    address: str | None = None,
    every: float = 1.0,
    trust_code: bool = False,
    keep_trainings: bool = False,
    observer: Observer | None = None,
) -> dict[str, Any]:
    """Runs `study` with and without the model-labelled `frames`, as `<name>-distilled`, and returns its summary.

    `teacher` is a bundle or a registered model. A video gives one frame in `every` seconds.
    """
    observer, overrides = observer or Observer(), dict(set or {})
    if not 0 <= every < math.inf:
        raise InputError(f"--every {every}: give a number of seconds from 0.")
    loaded, store = load_study(study, data, overrides), open_store(results)
    if any("data" in keys for keys in (loaded.base, *(factor.keys for factor in loaded.factors))):
        raise InputError(f"{study}: it varies `data`, and so does distillation. Keep one choice of data.")
    files = frame_files([frames] if isinstance(frames, str | Path) else frames)
    uri = tracking_uri(store.local_results, loaded.file.mlflow.uri, loaded.folder)
    bundle = locate_model(teacher, tracking_uri=uri)
    model, labelled = Model(bundle, trust_code=trust_code), load_splits(loaded, store).whole
    if model.is_ordered:
        raise InputError(
            f"{teacher}: it needs a clip's frames in order, and a teacher labels scattered ones. Use another."
        )
    if is_registry_uri(teacher):
        ledger = Lineage.read(part_of(str(teacher), uri, LINEAGE)).known().ledger
        if seen := sum(int(ledger.marks(labelled.split(split), "train").sum()) for split in HELD_OUT):
            raise InputError(
                f"{teacher} trained on {seen:,} of the images that {study} holds out, so both would look better than "
                "they are. Give the study the teacher's split, and its results folder."
            )

    target = store.results.within(MODEL_LABELLED)
    contents = [facts.digest for facts in inspect_images([*map(str, files)])]
    known = [digest_images(labelled.split(split)) for split in ("train", *HELD_OUT)]
    key = digest(model.bundle.key, contents, every, known, str(labelled.classes), code_key(Model.__module__))
    if not target.has(f"{key}.json"):
        _label(model, files, every, labelled, target, key, observer.note)
    counts = target.get(f"{key}.counts") or {}
    observer.note(
        f"{counted(counts['frames'], 'model-labelled frame')}, with {counted(counts['boxes'], 'box')}. Left out: "
        f"{counts['like_held_out']:,} like a held-out image, {counts['labelled']:,} labelled already, "
        f"{counts['unreadable']:,} unreadable."
    )

    labels = f"{target.address}/{key}.json"
    sources = [source.model_dump(mode="json", exclude_defaults=True) for source in loaded.file.data]
    levels = {
        "none": {},
        MODEL_LABELLED: {"data": [*sources, {"path": labels, "split": "train", "camera": MODEL_LABELLED}]},
    }
    asked = {"name": f"{loaded.name}-distilled", "ensemble": False, "factors.frames": levels}
    if not any(member.plugins for member in model.bundle.members):  # a study runs no baseline that names code
        asked["baselines.teacher"] = str(bundle)
    summary = run(
        study,
        data=data,
        set=overrides | asked | {name: overrides[name] for name in overrides.keys() & {"name", "ensemble"}},
        results=results,
        address=address,
        keep_trainings=keep_trainings,
        observer=observer,
    )
    return summary | {"model_labelled": counts | {"labels": labels}}


def _label(
    model: Model,
    files: Sequence[Path],
    every: float,
    labelled: Dataset,
    target: Store,
    key: str,
    note: Callable[[str], None],
) -> None:
    """Writes the frames, and last their COCO file. Classes that the teacher lacks stay unlabelled there."""
    classes = [
        labelled.classes[label] for label in np.unique(class_table(model.classes, labelled.classes)) if label >= 0
    ]
    if not classes:
        raise InputError(
            f"The teacher detects {some([c.name for c in model.classes])}, and the data has none of these."
        )
    with TemporaryDirectory(prefix="ablate-frames-") as scratch:
        images, counts = _usable(files, every, labelled, Path(scratch))
        note(f"The teacher is labelling {counted(len(images), 'frame')}.")
        found = DetectionSet.stack(list(model.stream(image.path for image in images)))
        for image in (image for image in images if not target.has(image.name)):
            target.write(image.name, Path(image.path).read_bytes())
    threshold = model.bundle.card["thresholds"]["f1"]
    found = DetectionSet(found.flat.but(labels=class_table(model.classes, classes)[found.flat.labels]), found.offsets)
    found = found.where((found.flat.labels >= 0) & (found.flat.scores >= DOUBTFUL * threshold))
    content, sure = coco_entries(images, classes, found), found.flat.scores >= np.float32(threshold)
    for entry, is_sure in zip(content["annotations"], sure.tolist(), strict=True):
        entry["iscrowd"] = int(not is_sure)
    target.put(f"{key}.counts", counts | {"frames": len(images), "boxes": int(sure.sum()), "threshold": threshold})
    target.write(f"{key}.json", encode_coco(content))


def _usable(
    files: Sequence[Path], every: float, labelled: Dataset, scratch: Path
) -> tuple[list[Image], dict[str, int]]:
    """The frames to label, each once, in files under `scratch`; and how many are left out for each reason."""
    paths: dict[str, Path] = {}
    unreadable = 0
    for file in files:
        read = 0
        for suffix, content in encoded_frames(file, every):
            name = digest_of(content)
            paths.setdefault(name, scratch / f"{name}{suffix}").write_bytes(content)
            read += 1
        unreadable += not read
    frames = [
        (path, facts)
        for path, facts in zip(paths.values(), inspect_images([*map(str, paths.values())]), strict=True)
        if facts.digest
    ]
    trained = {image.digest for image in labelled.split("train").images}
    fresh = [(path, facts) for path, facts in frames if facts.digest not in trained]
    sides = ([image for image in labelled.images if image.split in splits] for splits in (HELD_OUT, ("train",)))
    leaks = would_leak([facts.thumbnail for _, facts in fresh], *map(thumbnails_of, sides))
    images = [
        Image(f"images/{path.name}", str(path), facts.width, facts.height)
        for (path, facts), leak in zip(fresh, leaks, strict=True)
        if not leak
    ]
    if not images:
        raise InputError(
            f"{files[0]}: every frame is unreadable, labelled already or like a held-out image. Give others."
        )
    unreadable += len(paths) - len(frames)
    return images, {"like_held_out": int(leaks.sum()), "labelled": len(frames) - len(fresh), "unreadable": unreadable}
