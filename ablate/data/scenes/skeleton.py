"""The joints of a walking body: COCO's 17 keypoints, then the points that clothes and hair hang on."""

import numpy as np

from ...boxes.detections import Array
from .crowd import Stance

_SIDES = (("left", 1), ("right", -1))
KEYPOINTS = (
    "nose",
    *(
        f"{side}_{joint}"
        for joint in ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
        for side, _ in _SIDES
    ),
)

# Metres on an adult of 1.75 m: to the body's left, up, and forward.
_CENTRAL = {
    "nose": (0, 1.585, 0.105),
    "head": (0, 1.61, 0),
    "face": (0, 1.585, 0.03),
    "hair": (0, 1.63, -0.015),
    "nape": (0, 1.45, -0.07),
    "crown": (0, 1.7, 0),
    "peak": (0, 1.68, 0.14),
    "neck": (0, 1.45, 0),
    "collar": (0, 1.38, 0.085),
    "belly": (0, 1.02, 0.095),
    "pack_top": (0, 1.3, -0.17),
    "pack_base": (0, 1.1, -0.17),
}
_PAIRED = {
    "eye": (0.042, 1.615, 0.09),
    "ear": (0.088, 1.6, 0),
    "shoulder": (0.19, 1.385, 0),
    "chest": (0.08, 1.345, 0),
    "waist": (0.06, 0.99, 0),
    "hip": (0.09, 0.9, 0),
    "hem": (0.1, 0.72, 0),
}
_MOVING = ("elbow", "wrist", "bag", "knee", "ankle", "toe")
_RIGID = _CENTRAL | {f"{side}_{name}": (sign * x, y, z) for name, (x, y, z) in _PAIRED.items() for side, sign in _SIDES}
POINTS = (
    *KEYPOINTS,
    *(
        name
        for name in (*_RIGID, *(f"{side}_{name}" for name in _MOVING for side, _ in _SIDES))
        if name not in KEYPOINTS
    ),
)
INDEX = {name: index for index, name in enumerate(POINTS)}
_REST = np.array([_RIGID.get(name, (0, 0, 0)) for name in POINTS], np.float64)
_SIGNS = np.array([sign for _, sign in _SIDES])


def pose(stance: Stance, elbow_bends: Array, builds: Array) -> Array:
    """[N, POINTS, 3] world positions.

    `elbow_bends` is [N, 2] radians, left and right. `builds` is [N, 2]: width and height, relative to the adult's.
    """
    body = np.tile(_REST, (len(builds), 1, 1))

    def extend(parent: str, child: str, length: float, swing: Array, outward: float = 0) -> None:
        """Hang both sides' bones from their parents; `swing` is [N, 2] radians forward of straight down."""
        start, stop = INDEX[f"left_{parent}"], INDEX[f"left_{child}"]
        body[:, stop : stop + 2] = body[:, start : start + 2]
        body[:, stop : stop + 2, 0] += outward * _SIGNS
        body[:, stop : stop + 2, 1] -= length * np.cos(swing)
        body[:, stop : stop + 2, 2] += length * np.sin(swing)

    stride = stance.stride[:, None]
    thigh = stride * np.sin(stance.phase)[:, None] * _SIGNS
    knee_bend = 2 * stride * np.maximum(np.cos(stance.phase + 0.6)[:, None] * _SIGNS, 0) ** 2
    extend("hip", "knee", 0.42, thigh, 0.015)
    extend("knee", "ankle", 0.41, thigh - knee_bend, 0.01)
    extend("ankle", "toe", 0.12, thigh - knee_bend + 1.4, 0.02)
    extend("shoulder", "elbow", 0.29, -thigh, 0.06)
    extend("elbow", "wrist", 0.26, elbow_bends - thigh, 0.01)
    extend("wrist", "bag", 0.17, np.zeros_like(thigh))
    ankles = INDEX["left_ankle"]
    body[..., 1] -= body[:, ankles : ankles + 2, 1].min(axis=1, keepdims=True) - 0.06  # the lower foot is grounded

    left, up, forward = np.moveaxis(body * builds[:, None, [0, 1, 0]], 2, 0)
    along_x, along_z = stance.facing.T[:, :, None]
    x = stance.spots[:, :1] + forward * along_x - left * along_z
    return np.stack([x, up, stance.spots[:, 1:] + forward * along_z + left * along_x], axis=2)
