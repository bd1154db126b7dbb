"""EM-Merger (Goldman et al., 2019): candidates as a mixture of Gaussians, reduced to one Gaussian per object."""

from collections.abc import Iterator

import cv2
import numpy as np

from .detections import Array, Detections, DetectionSet
from .nms import Decay, nms
from .ranking import best_first

MAX_ROUNDS = 20
HALF_MASS_RADIUS = 1.1774  # in standard deviations: the ellipse that holds half of a 2D Gaussian
CELLS_PER_CORE = 8  # the side of a median core, in cells of the map
MAX_MAP_SIDE = 2048
LEAST_SIDE = 0.01  # pixels; a thinner box's variance would be lost in rounding
MAX_SEEDS = 2048  # the strongest candidates of a group, which start its clusters: that step is quadratic


def em_merge(candidates: DetectionSet, iou: float) -> DetectionSet:
    """The best candidate of each cluster, and then greedy NMS at `iou` (the paper's is 0.3)."""
    return nms(DetectionSet.stack([_representatives(image) for image in candidates]), Decay.GREEDY, iou)


def reduce_mixture(means: Array, variances: Array, weights: Array, cluster: Array) -> Iterator[tuple[Array, ...]]:
    """Hard EM from the assignment `cluster` [N], for axis-aligned Gaussians [N, 2] with `weights` [N].

    Each round yields the clusters' means and variances [K, 2], each Gaussian's nearest cluster, and its KL from it.
    """
    moments = np.hstack([means, variances + means**2])  # [N, 4]: both steps are linear in these
    for _ in range(MAX_ROUNDS):
        cluster = np.unique(cluster, return_inverse=True)[1]
        pooled = np.column_stack([np.bincount(cluster, weights * column) for column in moments.T])
        centres, squares = np.hsplit(pooled / np.bincount(cluster, weights)[:, None], 2)
        spreads = squares - centres**2
        costs = moments @ np.hstack([-2 * centres / spreads, 1 / spreads]).T  # [N, K]
        costs += (np.log(spreads) + centres**2 / spreads).sum(axis=1)
        nearest = costs.argmin(axis=1)
        divergence = (costs[np.arange(len(costs)), nearest] - np.log(variances).sum(axis=1)) / 2 - 1
        yield centres, spreads, nearest, divergence
        if np.array_equal(nearest, cluster):
            return
        cluster = nearest


def _representatives(image: Detections) -> Detections:
    image = image[best_first(image.scores)]
    image = image[np.all(image.boxes[:, 2:] - image.boxes[:, :2] > LEAST_SIDE, axis=1)]
    boxes, weights = image.boxes.astype(np.float64), np.maximum(image.scores, 1e-9, dtype=np.float64)
    means, deviations = (boxes[:, :2] + boxes[:, 2:]) / 2, (boxes[:, 2:] - boxes[:, :2]) / 4
    chosen: list[int] = []
    for label in np.unique(image.labels):
        rows = np.flatnonzero(image.labels == label)
        for members, objects in _groups(means[rows], deviations[rows]):
            group = rows[members]
            chosen.extend(group[_pick(means[group], deviations[group], weights[group], objects)])
    return image[np.sort(np.array(chosen, np.int64))]


def _groups(means: Array, deviations: Array) -> Iterator[tuple[Array, int]]:
    """The rows of each connected region of cores (half-size boxes), and how many median cores would fill it."""
    low, high = means - deviations, means + deviations
    origin = low.min(axis=0)
    cell = np.maximum(2 * np.median(deviations, axis=0) / CELLS_PER_CORE, (high.max(axis=0) - origin) / MAX_MAP_SIDE)
    starts = np.rint((low - origin) / cell).astype(np.int64)
    stops = np.maximum(np.rint((high - origin) / cell).astype(np.int64), starts + 1)
    covered = np.zeros(stops.max(axis=0)[::-1], np.uint8)
    for left, top, right, bottom in np.hstack([starts, stops]).tolist():
        covered[top:bottom, left:right] = 1
    _, regions, statistics, _ = cv2.connectedComponentsWithStats(covered, connectivity=4)
    region, areas = regions[starts[:, 1], starts[:, 0]], np.prod(stops - starts, axis=1)
    for number in np.unique(region):
        members = np.flatnonzero(region == number)
        yield members, max(round(statistics[number, cv2.CC_STAT_AREA] / np.median(areas[members])), 1)


def _pick(means: Array, deviations: Array, weights: Array, objects: int) -> list[int]:
    """The rows that stand for one group, whose candidates come best first."""
    from scipy.cluster.hierarchy import fcluster, linkage  # slow to import, and no other method needs it

    if objects == 1 or len(means) == 1:
        return [0]
    means = means - means[0]  # small numbers keep the variances exact
    seeds = means[:MAX_SEEDS]
    start = fcluster(linkage(seeds, "average"), objects, "maxclust")  # the nearest centres merge first
    rest = [start[np.square(seeds - mean).sum(axis=1).argmin()] for mean in means[MAX_SEEDS:]]
    *_, (centres, spreads, cluster, _) = reduce_mixture(means, deviations**2, weights, np.r_[start, rest])
    best_rows = np.sort(np.unique(cluster, return_index=True)[1])
    centres, radii = centres[cluster[best_rows]], HALF_MASS_RADIUS * np.sqrt(spreads[cluster[best_rows]])
    meet = np.square((centres[:, None] - centres) / (radii[:, None] + radii)).sum(axis=2) < 1
    kept = np.ones(len(best_rows), bool)
    for strong in range(len(kept)):
        if kept[strong]:
            kept[strong + 1 :] &= ~meet[strong, strong + 1 :]
    return best_rows[kept].tolist()
