"""WBF beside ensemble-boxes, NMS beside torchvision and OpenCV, and Soft-NMS beside OpenCV."""

from functools import partial

import cv2
import numpy as np
import torch
import torchvision
from ensemble_boxes import weighted_boxes_fusion
from side_by_side import Table

from ablate import Detections, fuse
from ablate.inference.suppress import suppress
from ablate.recipe import Suppress


def candidates(objects: int, copies: int, frame: int) -> Detections:
    """Every object `copies` times, copy by copy, in whole pixels: OpenCV's Soft-NMS takes no others."""
    rng = np.random.default_rng(0)
    sides = rng.uniform(30, 90, (objects, 2))
    corners = rng.uniform(40, frame - 130, (objects, 2))
    noise = rng.normal(0, 0.06, (copies, objects, 4)) * np.tile(sides, 2)
    boxes = np.rint(np.hstack([corners, corners + sides]) + noise).reshape(-1, 4)
    return Detections(boxes, rng.permutation(np.linspace(0.05, 1, len(boxes))))


def compare_fusion(table: Table, models: int, boxes: int, frame: int) -> None:
    pool = candidates(boxes, models, frame)
    pool = pool.but(boxes=pool.boxes / frame)
    parts = [pool[start : start + boxes] for start in range(0, len(pool), boxes)]
    columns = [[getattr(part, name) for part in parts] for name in ("boxes", "scores", "labels")]
    np.testing.assert_allclose(fuse(parts).scores, weighted_boxes_fusion(*columns)[1], atol=1e-6)
    what = f"WBF, {models} models by {boxes:,} boxes"
    table.compare(what, "ensemble-boxes", lambda: fuse(parts), lambda: weighted_boxes_fusion(*columns))


def compare_suppression(table: Table, count: int, frame: int) -> None:
    found = candidates(count // 10, 10, frame)
    boxes, scores = torch.from_numpy(found.boxes), torch.from_numpy(found.scores)
    rectangles = np.hstack([found.boxes[:, :2], found.boxes[:, 2:] - found.boxes[:, :2]]).astype(np.int32)
    linear, gaussian = cv2.dnn.SOFT_NMSMETHOD_SOFTNMS_LINEAR, cv2.dnn.SOFT_NMSMETHOD_SOFTNMS_GAUSSIAN
    peers = [
        ("nms", "torchvision", lambda: torchvision.ops.nms(boxes, scores, 0.5)),
        ("nms", "OpenCV", lambda: cv2.dnn.NMSBoxes(rectangles, found.scores, 0.02, 0.5)),
        ("soft_nms", "OpenCV", lambda: cv2.dnn.softNMSBoxes(rectangles, found.scores, 0.02, 0.5, 0, 0.5, linear)[1]),
        (
            "gaussian_nms",
            "OpenCV",
            lambda: cv2.dnn.softNMSBoxes(rectangles, found.scores, 0.02, 0.5, 0, 0.5, gaussian)[1],
        ),
    ]
    for method, peer, theirs in peers:
        settings = Suppress(method=method)
        # The peers compare overlaps in float32, which can decide a few close cases the other way.
        np.testing.assert_allclose(len(suppress(found, settings)), len(theirs()), rtol=0.002)
        table.compare(f"{method}, {count:,} candidates", peer, lambda chosen=settings: suppress(found, chosen), theirs)


def main() -> None:
    table = Table(__doc__)
    compare_fusion(table, 5, 300, frame=1600)
    compare_fusion(table, 2, 20, frame=640)
    compare_suppression(table, 1000, frame=800)
    compare_suppression(table, 30_000, frame=4000)
    pool = candidates(3000, 5, frame=5060)  # ten times the boxes, as densely packed
    parts = [pool[start : start + 3000] for start in range(0, len(pool), 3000)]
    table.alone("WBF, 5 models by 3,000 boxes", lambda: fuse(parts))
    many = candidates(30_000, 10, frame=12_650)
    for method in ("nms", "soft_nms"):
        for found in (many, candidates(300_000, 10, frame=40_000)):
            table.alone(f"{method}, {len(found):,} candidates", partial(suppress, found, Suppress(method=method)))


if __name__ == "__main__":
    main()
