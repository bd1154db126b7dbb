"""Candidate people, and the heads that propose and move them."""

import math
from typing import NamedTuple

from torch import Tensor, nn

from ..dense.box_math import as_anchors, centres, decode, sizes
from ..state import mark_class_rows

PRIOR = 0.02  # the score of a candidate before any training
BOX_WEIGHTS = (2.0, 1.0)  # the outputs are twice the centre's offsets, in sides of the box, and the log of its growth
KEYPOINT_STEP = 0.25  # of the box's sides, that an output of 1 moves a keypoint


class Poses(NamedTuple):
    """In canvas pixels, after any leading axes such as [B, people]."""

    logits: Tensor  # [..., classes]
    boxes: Tensor  # [..., 4] xyxy
    points: Tensor  # [..., K, 2]
    shown: Tensor  # [..., K] the logit that a keypoint would be labelled, as one outside the picture is not

    def at(self, *rows: Tensor | int) -> "Poses":
        return Poses(*(part[rows] for part in self))

    def detached(self) -> "Poses":
        return Poses(*(part.detach() for part in self))


class PoseHead(nn.Module):
    """Corrects poses: the score and box from one vector per person, and the keypoints from `queries` vectors."""

    def __init__(self, width: int, classes: int, keypoints: int, queries: int) -> None:
        super().__init__()
        self.keypoints = keypoints
        self.person, self.joints = (
            nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU()) for _ in range(2)
        )
        self.classes, self.box = nn.Linear(width, classes), nn.Linear(width, 4)
        self.points = nn.Linear(width, 3 * keypoints // queries)
        mark_class_rows(self.classes)
        for layer in (self.classes, self.box, self.points):  # so that at first it changes little
            nn.init.normal_(layer.weight, std=0.01)
            nn.init.zeros_(layer.bias)

    def forward(self, before: Poses, person: Tensor, joints: Tensor) -> Poses:
        """`person` is [B, N, width], and `joints` [B, N, queries, width]."""
        logits, boxes = self._scored_boxes(person, before.logits, before.boxes)
        moves, shown = self._moves(joints, before.boxes)
        return Poses(logits, boxes, before.points + moves, before.shown + shown)

    def propose(self, cells: Tensor, anchors: Tensor, usual_pose: Tensor) -> Poses:
        """A pose for each of `cells` [B, A, width]. It starts as `usual_pose` [K, 2], stretched to the cell's box."""
        logits, boxes = self._scored_boxes(cells, math.log(PRIOR / (1 - PRIOR)), anchors)
        frames = boxes.detach()
        moves, shown = self._moves(cells, frames)
        return Poses(logits, boxes, centres(frames)[:, :, None] + usual_pose * sizes(frames)[:, :, None] + moves, shown)

    def _scored_boxes(self, person: Tensor, logits: Tensor | float, boxes: Tensor) -> tuple[Tensor, Tensor]:
        person = self.person(person)
        return self.classes(person).float() + logits, decode(self.box(person).float(), as_anchors(boxes), BOX_WEIGHTS)

    def _moves(self, joints: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
        changes = self.points(self.joints(joints)).float().reshape(*joints.shape[:2], self.keypoints, 3)
        return changes[..., :2] * (KEYPOINT_STEP * sizes(boxes))[:, :, None], changes[..., 2]
