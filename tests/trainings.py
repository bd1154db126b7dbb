"""Small recipes, data and labels for the trainers' tests."""

import cv2
import numpy as np
import torch
from ablate_trainers.dense.grid import Grid
from ablate_trainers.dense.trainer import DenseTrainer
from ablate_trainers.pipeline.batch import Truth
from pycocotools import mask as rle

from ablate.boxes.detections import Detections, DetectionSet
from ablate.data.dataset import Category, Dataset, Image
from ablate.protocol import Handle

SMALL = {"model.backbone": "tiny", "input.size": [96, 64], "train.epochs": 2, "train.precision": "fp32"}
SLIM = SMALL | {"model.proposals": 64, "model.roi_size": 3, "loss.proposals": 64, "loss.roi_samples": 32}  # two_stage


def nested(settings):
    sections = {}
    for key, value in settings.items():
        section, name = key.split(".")
        sections.setdefault(section, {})[name] = value
    return sections


def resolved(data, settings=None, base=SMALL, trainer=None):
    trainer = trainer or DenseTrainer()
    return trainer.resolve(trainer.recipe.model_validate(nested(base | (settings or {}))), data)


def blocks(folder, counts=(3, 2, 4, 1), size=(150, 100), seed=0):
    """White blocks on black, one to a column, with masks, visible boxes and heads. Pixels show where boxes must be."""
    rng = np.random.default_rng(seed)
    images, truths, heads = [], [], []
    for index, count in enumerate(counts):
        pixels, column = np.zeros((size[1], size[0], 3), np.uint8), size[0] // max(count, 4)
        left, top = np.arange(count) * column + rng.integers(2, 6, count), rng.integers(4, size[1] // 3, count)
        boxes = np.stack([left, top, left + column - 10, top + rng.integers(size[1] // 3, size[1] // 2, count)], 1)
        masks = np.empty(count, object)
        for row, (x1, y1, x2, y2) in enumerate(boxes):
            mask = np.zeros(pixels.shape[:2], np.uint8, order="F")
            pixels[y1:y2, x1:x2] = 255
            mask[y1:y2, x1 : (x1 + x2) // 2] = 1  # the left half, so that a mirror shows
            masks[row] = rle.encode(mask)["counts"]
        cv2.imwrite(str(folder / f"{index}.png"), pixels)
        images.append(Image(f"{index}.png", str(folder / f"{index}.png"), *size, split="train"))
        ignore, area = np.zeros(count, bool), np.prod(boxes[:, 2:] - boxes[:, :2], axis=1, dtype=float)
        visible = (boxes - [0, 0, 0, 10]).astype(np.float32)
        truths.append(Detections(boxes, extras={"ignore": ignore, "area": area, "visible": visible, "mask": masks}))
        heads.append(Detections(np.hstack([boxes[:, :2], boxes[:, :2] + 14]), extras={"ignore": ignore}))
    everywhere = np.ones((len(counts), 1), bool)
    return Dataset(
        "test",
        (Category(1, "block"),),
        tuple(images),
        DetectionSet.stack(truths),
        everywhere,
        DetectionSet.stack(heads),
        everywhere[:, 0],
    )


def random_boxes(count, side=128.0, seed=0):
    generator = torch.Generator().manual_seed(seed)
    corner = torch.rand(count, 2, generator=generator) * side * 0.7
    return torch.cat([corner, corner + 6 + torch.rand(count, 2, generator=generator) * side * 0.3], 1)


def grid_over(side, shapes_by_stride):
    maps = [torch.empty(1, 1, -(-side // stride), -(-side // stride)) for stride in shapes_by_stride]
    shapes = [torch.tensor(np.asarray(each), dtype=torch.float32) for each in shapes_by_stride.values()]
    return Grid.over(maps, list(shapes_by_stride), shapes)


def truth_of(boxes, ignore=None, labels=None, labelled=(True,)):
    """One image's labels."""
    ignore = np.zeros(len(boxes), bool) if ignore is None else np.array(ignore)
    return Truth.stack([Detections(boxes, labels=labels, extras={"ignore": ignore})], np.array([labelled]))


def same_weights(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)


class Recorder(Handle):
    """Keeps what a training reports, runs its detector as a study does, and can hand back a checkpoint."""

    def __init__(self, checkpoint=None, predict=None):
        self.checkpoint, self.predict, self.checkpoints, self.metrics = checkpoint, predict, [], []

    def restore(self):
        return self.checkpoint

    def report(self, step, metrics, checkpoint=None, detector=None):
        self.checkpoints.append(checkpoint)
        self.metrics.append(metrics)
        if self.predict:
            detector(np.full((1, 64, 96, 3), 200, np.uint8), self.predict)
