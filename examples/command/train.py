"""Stands for a training script that you already have. It knows nothing of ablate.

It fits a linear filter that marks objects' centres, and gives each peak a box of the usual size at that height.
"""

import argparse
import json
from pathlib import Path

import cv2
import numpy as np

CELL = 4  # pixels


def windows(path, radius):
    """[rows, columns, features]: the brightness and the edges around each cell."""
    grey = cv2.imread(str(path), cv2.IMREAD_GRAYSCALE).astype(np.float32) / 255
    planes = np.dstack([grey, *(np.abs(cv2.Sobel(grey, -1, *axis)) for axis in ((1, 0), (0, 1)))])
    cells = cv2.resize(planes, None, fx=1 / CELL, fy=1 / CELL, interpolation=cv2.INTER_AREA)
    padded = np.pad(cells, ((radius, radius), (radius, radius), (0, 0)), "edge")
    views = np.lib.stride_tricks.sliding_window_view(padded, (2 * radius + 1,) * 2, (0, 1))
    return np.dstack([views.reshape(*cells.shape[:2], -1), np.ones(cells.shape[:2])])


def fit(coco, images, radius, ridge, rng):
    boxes = {image["id"]: [] for image in coco["images"]}
    for label in coco["annotations"]:
        if not label["iscrowd"]:
            boxes[label["image_id"]].append(label["bbox"])
    inputs, targets = [], []
    for image in coco["images"]:
        features = windows(images / image["file_name"], radius)
        height, width = features.shape[:2]
        for x, y, w, h in boxes[image["id"]]:
            row, column = np.clip([(y + h / 2) // CELL, (x + w / 2) // CELL], 0, [height - 1, width - 1]).astype(int)
            inputs.append(features[row, column].copy())
        inputs += list(features[rng.integers(height, size=100), rng.integers(width, size=100)])
        targets += [1] * len(boxes[image["id"]]) + [0] * 100
    inputs, every = np.array(inputs), np.array([box for found in boxes.values() for box in found])
    weights = np.linalg.solve(inputs.T @ inputs + ridge * np.eye(inputs.shape[1]), inputs.T @ targets)
    return weights, np.polyfit(every[:, 1] + every[:, 3] / 2, every[:, 2:], 1)


def detect(coco, images, radius, weights, sizes):
    for image in coco["images"]:
        heat = windows(images / image["file_name"], radius) @ weights
        for row, column in np.argwhere((heat == cv2.dilate(heat, np.ones((5, 3)))) & (heat > 0.05)):
            x, y = (column + 0.5) * CELL, (row + 0.5) * CELL
            w, h = np.maximum(sizes[0] * y + sizes[1], 1)
            place = {"image_id": image["id"], "category_id": coco["categories"][0]["id"]}
            yield place | {"bbox": [x - w / 2, y - h / 2, w, h], "score": min(heat[row, column], 1.0)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--train", "--test", "--images", "--out"):
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("--radius", type=int, default=3, help="of the filter, in cells")
    parser.add_argument("--ridge", type=float, default=1.0)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    train, test = (json.loads(path.read_text("utf-8")) for path in (given.train, given.test))
    model = fit(train, given.images, given.radius, given.ridge, np.random.default_rng(given.seed))
    given.out.write_text(json.dumps(list(detect(test, given.images, given.radius, *model))), "utf-8")
