"""Seeded boxes and data sets for the tests of boxes, metrics and inference."""

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from ablate.boxes.detections import Detections, DetectionSet
from ablate.data.dataset import Category, Dataset, Image


def random_boxes(rng, count, frame=400, sides=(8, 130)):
    sizes = rng.uniform(*sides, (count, 2))
    corners = rng.uniform(0, frame - sizes)
    return np.hstack([corners, corners + sizes])


def jittered(rng, boxes, noise=0.08):
    return boxes + rng.normal(0, noise, boxes.shape).clip(-0.4, 0.4) * np.tile(boxes[:, 2:] - boxes[:, :2], 2)


def piles(rng, objects, candidates, classes=1, frame=400, sides=(8, 130)):
    """Candidates that pile up on objects, inside the frame, with distinct scores."""
    chosen = rng.integers(objects, size=candidates)
    boxes = jittered(rng, random_boxes(rng, objects, frame, sides)[chosen]).clip(0, frame)
    return Detections(boxes, rng.uniform(0.03, 1, candidates), rng.integers(classes, size=candidates))


def labels_of(boxes, labels=None, ignore=None, area=None, **extras):
    truth = Detections(boxes, labels=labels, extras=extras)
    truth.extras["ignore"] = np.zeros(len(truth), bool) if ignore is None else np.asarray(ignore, bool)
    own_area = np.prod(truth.boxes[:, 2:].astype(float) - truth.boxes[:, :2], axis=1)
    truth.extras["area"] = own_area if area is None else np.asarray(area, float)
    return truth


def dataset_of(truths, classes=1, size=(400, 400)):
    return Dataset(
        "test",
        tuple(Category(label + 1, f"class{label}") for label in range(classes)),
        tuple(Image(f"{index}.png", f"/missing/{index}.png", *size) for index in range(len(truths))),
        DetectionSet.stack(truths),
        np.ones((len(truths), classes), bool),
    )


def awkward_scene(seed, images=12, classes=3, tied=True):
    """Truth and detections with tied scores and overlaps, crowd regions, areas on the limits, and empty images.

    The last class has detections but no truth. Corners lie on a coarse grid, so overlaps fall exactly on thresholds.
    """
    rng = np.random.default_rng(seed)
    truths, found = [], []
    for _ in range(images):
        count = rng.choice([0, 1, 8, 25])
        boxes = np.rint(random_boxes(rng, count) / 8) * 8
        boxes[count // 2 :] = np.rint(jittered(rng, boxes[: count - count // 2]) / 4) * 4  # close neighbours
        labels = np.resize(rng.integers(max(classes - 1, 1), size=max(count // 2, 1)), count)
        truth = labels_of(boxes, labels, rng.random(count) < 0.15)
        truth.extras["area"] = np.where(
            rng.random(count) < 0.2, rng.choice([32**2, 96**2], count), truth.extras["area"]
        )
        truths.append(truth)
        chosen = rng.integers(max(count, 1), size=rng.choice([0, 1, 3]) * count)
        stray = rng.choice([0, 5])
        boxes = np.rint(np.vstack([jittered(rng, boxes[chosen]), random_boxes(rng, stray)]) / 4) * 4
        scores = rng.integers(1, 12, len(boxes)) / 12 if tied else rng.random(len(boxes))
        found.append(Detections(boxes, scores, np.r_[labels[chosen], rng.integers(classes, size=stray)]))
    return dataset_of(truths, classes), DetectionSet.stack(found)


def as_coco(data, detections):
    """The truth as a COCO file's content, and the detections as a list of results."""

    def rows(boxes):
        flat = boxes.flat
        xywh = flat.boxes.astype(float)
        xywh[:, 2:] -= xywh[:, :2]
        columns = zip(boxes.image_of_row.tolist(), flat.labels.tolist(), xywh.tolist(), strict=True)
        return [{"image_id": image + 1, "category_id": label + 1, "bbox": box} for image, label, box in columns]

    extras = data.truth.flat.extras
    truth = {
        "images": [
            {"id": index + 1, "file_name": image.name, "width": image.width, "height": image.height}
            for index, image in enumerate(data.images)
        ],
        "categories": [{"id": category.id, "name": category.name} for category in data.classes],
        "annotations": [
            row | {"id": index + 1, "area": float(extras["area"][index]), "iscrowd": int(extras["ignore"][index])}
            for index, row in enumerate(rows(data.truth))
        ],
    }
    scores = detections.flat.scores.tolist()
    return truth, [row | {"score": score} for row, score in zip(rows(detections), scores, strict=True)]


def run_pycocotools(content, results, kind, caps):
    truth = COCO()
    truth.dataset = content
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(results), kind)
    evaluation.params.maxDets = caps
    evaluation.evaluate()
    evaluation.accumulate()
    return evaluation
