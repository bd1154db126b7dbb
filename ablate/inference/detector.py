"""What inference asks of a model."""

from collections.abc import Callable, Sequence

import numpy as np

from ..boxes.detections import Array, Detections
from ..recipe import Predict

# Canvases [B, H, W, 3] uint8 RGB in; for each, candidates in that canvas's pixels out.
Detector = Callable[[Array, Predict], Sequence[Detections]]


def top_candidates(boxes: Array, scores: Array, settings: Predict, keypoints: Array | None = None) -> list[Detections]:
    """The best candidates of a dense output, `boxes` [B, N, 4] and `scores` [B, N, classes], best first.

    `keypoints` [B, N, K, 3] go with their boxes.
    """
    candidates = []
    for image, (image_boxes, image_scores) in enumerate(zip(boxes, scores, strict=True)):
        rows, labels = np.nonzero(image_scores >= settings.min_score)
        passed = image_scores[rows, labels]
        best = np.argsort(-passed, kind="stable")[: settings.max_candidates]
        extras = {} if keypoints is None else {"keypoints": keypoints[image, rows[best]]}
        candidates.append(Detections(image_boxes[rows[best]], passed[best], labels[best], extras))
    return candidates
