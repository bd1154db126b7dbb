"""The skeletons whose tolerances are published, by their number of keypoints: COCO's 17 and CrowdPose's 14."""

from dataclasses import dataclass

import numpy as np

from .detections import Array


@dataclass(frozen=True, eq=False)
class Skeleton:
    sigmas: Array  # [K] the tolerance of each keypoint, as a share of the person's scale
    mirrored: list[int]  # the order of the keypoints in a mirror image
    bones: Array  # [bones, 2] the pairs of keypoints that a drawing joins


# Both skeletons list the same twelve joints: left and right, from the shoulders to the ankles.
_JOINT_SIGMAS = np.repeat([0.079, 0.072, 0.062, 0.107, 0.087, 0.089], 2)
_BODY = np.array([(0, 1), (6, 7), (0, 6), (1, 7), *((joint, joint + 2) for joint in (0, 1, 2, 3, 6, 7, 8, 9))])

SKELETONS = {
    17: Skeleton(
        np.r_[0.026, 0.025, 0.025, 0.035, 0.035, _JOINT_SIGMAS],
        [0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12, 11, 14, 13, 16, 15],
        np.vstack([[(0, 1), (0, 2), (1, 3), (2, 4)], _BODY + 5]),
    ),
    14: Skeleton(
        np.r_[_JOINT_SIGMAS, 0.079, 0.079],
        [1, 0, 3, 2, 5, 4, 7, 6, 9, 8, 11, 10, 12, 13],
        np.vstack([_BODY, [(12, 13), (13, 0), (13, 1)]]),
    ),
}
