"""Writing any data set as COCO."""

import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from .dataset import ALL_CLASSES, Dataset, Image
from .frames import frame_file, video_and_frame
from .writing import coco_entries, encode_coco, inside, replacing, xywh


def write_coco(dataset: Dataset, folder: str | Path, *, link: bool = False) -> None:
    """Makes `annotations/<split>.json`, and copies the images to `images/`, or with `link` links to them.

    COCO's only way to say "do not judge here" is a crowd region of one class. So an ignore region for all classes is
    written once for each, and a class that an image does not label gets a region over the whole image.
    """
    folder = Path(folder)
    if folder.is_file() or (folder.is_dir() and any(folder.iterdir())):
        raise InputError(f"{folder}: it exists already. Give a new or empty folder for the COCO copy.")
    dataset = dataset.take(np.flatnonzero(dataset.labelled.any(axis=1)))
    dataset = replace(dataset, images=tuple(replace(image, name=inside(image.name)) for image in dataset.images))
    with replacing(folder) as partial:
        (partial / "annotations").mkdir(parents=True)
        for split in sorted({image.split for image in dataset.images}):
            (partial / "annotations" / f"{split}.json").write_bytes(encode_coco(_content(dataset.split(split))))
        for image in dataset.images:
            if image.digest:
                _copy(image, partial / "images" / image.name, link)


def _copy(image: Image, target: Path, link: bool) -> None:
    if target.exists():
        raise InputError(f"{image.path}: another image is named {image.name} too. Rename one of them.")
    target.parent.mkdir(parents=True, exist_ok=True)
    frame = video_and_frame(image.path)
    source = frame_file(*frame) if frame else image.path
    if link:
        target.symlink_to(source)
    else:
        shutil.copyfile(source, target)


def _content(dataset: Dataset) -> dict[str, list[Any]]:
    content = coco_entries(dataset.images, dataset.classes, dataset.truth)
    flat, heads = dataset.truth.flat, dataset.heads
    columns = {"area": flat.extras["area"], "iscrowd": flat.extras["ignore"].astype(int)}
    if "keypoints" in flat.extras:
        columns["num_keypoints"] = (flat.extras["keypoints"][..., 2] > 0).sum(axis=1)
    if "visible" in flat.extras:
        columns["vbox"] = xywh(flat.extras["visible"])
    if heads is not None and np.array_equal(heads.offsets, dataset.truth.offsets):
        columns |= {"hbox": xywh(heads.flat.boxes), "head_ignore": heads.flat.extras["ignore"].astype(int)}
    for key, values in columns.items():
        for entry, value in zip(content["annotations"], values.tolist(), strict=True):
            entry[key] = value
    owners = dataset.truth.image_of_row
    for row, counts in enumerate(flat.extras.get("mask", ())):
        if counts:
            size = dataset.images[owners[row]].size[::-1]
            content["annotations"][row]["segmentation"] = {"size": size, "counts": counts.decode()}
    if "track" in flat.extras:
        for entry, image in zip(content["images"], dataset.images, strict=True):
            entry["video_id"] = image.group.encode(errors="replace").decode()

    # These rows were written with the last class.
    shared = [content["annotations"][row] for row in np.flatnonzero(flat.labels == ALL_CLASSES)]
    regions = [entry | {"category_id": category.id} for entry in shared for category in dataset.classes[:-1]]
    for index, label in np.argwhere(~dataset.labelled).tolist():
        width, height = dataset.images[index].size
        place = {"image_id": content["images"][index]["id"], "category_id": dataset.classes[label].id}
        regions.append(place | {"bbox": [0, 0, width, height], "area": width * height, "iscrowd": 1})
    content["annotations"] += [entry | {"id": number} for number, entry in enumerate(regions, len(flat) + 1)]
    return content
