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
MAX_SEEDS = 2048  # the strongest candidates of a group, which start its clusters: that step is quadratic


def em_merge(candidates: DetectionSet, iou: float) -> DetectionSet:
    """The best candidate of each cluster, and then greedy NMS at `iou` (the paper's is 0.3)."""
    return nms(DetectionSet.stack([_representatives(image) for image in candidates]), Decay.GREEDY, iou)


def reduce_mixture(means: Array, variances: Array, weights: Array, cluster: Array) -> Iterator[tuple[Array, ...]]:
    """Hard EM from the assignment `cluster` [N], for axis-aligned Gaussians [N, 2] with `weights` [N].

    Each round yields the clusters' means and variances [K, 2], each Gaussian's nearest cluster, and its KL from it.
    """
    for _ in range(MAX_ROUNDS):
        cluster = np.unique(cluster, return_inverse=True)[1]
        shares = (cluster == np.arange(cluster.max() + 1)[:, None]) * weights  # [K, N]
        shares /= shares.sum(axis=1, keepdims=True)
        centres = shares @ means
        squares = variances + (means - centres[:, None]) ** 2  # [K, N, 2]
        spreads = np.einsum("kn,kna->ka", shares, squares)
        divergence = (np.log(spreads[:, None] / variances) + squares / spreads[:, None] - 1).sum(axis=2) / 2
        nearest = divergence.argmin(axis=0)
        yield centres, spreads, nearest, divergence.min(axis=0)
        if np.array_equal(nearest, cluster):
            return
        cluster = nearest


def _representatives(image: Detections) -> Detections:
    image = image[best_first(image.scores)]
    image = image[np.all(image.boxes[:, 2:] > image.boxes[:, :2], axis=1)]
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
    seeds = means[:MAX_SEEDS]
    start = fcluster(linkage(seeds, "average"), objects, "maxclust")  # the nearest centres merge first
    rest = [start[np.square(seeds - mean).sum(axis=1).argmin()] for mean in means[MAX_SEEDS:]]
    *_, (centres, spreads, cluster, _) = reduce_mixture(means, deviations**2, weights, np.r_[start, rest])
    radii = HALF_MASS_RADIUS * np.sqrt(spreads)
    numbers, best_rows = np.unique(cluster, return_index=True)
    kept: list[int] = []
    rows = []
    for row, number in sorted(zip(best_rows, numbers, strict=True)):
        gaps = (centres[kept] - centres[number]) / (radii[kept] + radii[number])
        if np.all(np.square(gaps).sum(axis=1) >= 1):  # its ellipse meets none of a stronger cluster
            kept.append(number)
            rows.append(row)
    return rows
