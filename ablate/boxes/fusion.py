"""Averaging overlapping boxes: Weighted Boxes Fusion (WBF) and Non-Maximum Weighted (NMW)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..errors import InputError
from .compiled import box_at, kernel, overlap
from .detections import Array, Detections, DetectionSet
from .ellipses import following
from .ranking import best_first
from .table import Table, clear, new_table, put, touching


def fuse(detections: Sequence[Detections], weights: Sequence[float] | None = None, iou: float = 0.55) -> Detections:
    """WBF of several models' boxes for one image, best first. Suppress each model's boxes beforehand.

    A box joins the fused box of its class that it overlaps most, if by more than `iou`. A fused score is the weighted
    mean over the models, where a model that missed the object counts as 0, and is at most 1. Boxes are not clipped;
    those without area are dropped. Extras come from each cluster's strongest box. A weight of 0 leaves a model out.
    """
    if isinstance(detections, Detections) or not all(isinstance(part, Detections) for part in detections):
        raise InputError("fuse takes a list with one Detections(boxes, scores, labels) per model.")
    return fuse_all([DetectionSet(part, np.array([0, len(part)])) for part in detections], weights, iou).flat


def fuse_all(sets: Sequence[DetectionSet], weights: Sequence[float] | None = None, iou: float = 0.55) -> DetectionSet:
    """`fuse` for every image. Each set is one model's output on the same images."""
    shares = _shares(weights, len(sets))
    if not 0 <= iou <= 1:
        raise InputError(f"An IoU lies between 0 and 1, but the fusion's is {iou}. Write one such as 0.55.")
    if len({len(member) for member in sets}) > 1:
        raise InputError(f"The outputs cover {[len(member) for member in sets]} images. Give each the same images.")
    members = [member for member, share in zip(sets, shares, strict=True) if share]
    flat = Detections.concatenate([member.flat for member in members])
    if not (np.isfinite(flat.boxes).all() and flat.scores.min(initial=0) >= 0 and flat.scores.max(initial=0) <= 1):
        raise InputError(_fault(sets))
    sizes = [len(member.flat) for member in members]
    strengths = flat.scores * np.repeat(shares[shares > 0], sizes)
    offsets = np.sum([member.offsets for member in members], axis=0)
    if len(offsets) == 2:
        order = best_first(strengths)
    else:
        by_image = np.argsort(np.concatenate([member.image_of_row for member in members]), kind="stable")
        order = by_image[best_first(strengths[by_image], offsets)]
    clusters = _clusters(flat, strengths, order, offsets, iou, follow_mean=True)
    scores = np.minimum(clusters.strengths * np.minimum(len(members) / clusters.sizes, 1), 1)
    ranked = best_first(scores, clusters.offsets)
    leaders = clusters.leaders[ranked]
    extras = {name: rows[leaders] for name, rows in flat.extras.items()}
    fused = Detections(clusters.boxes.take(ranked, axis=0), scores[ranked], flat.labels[leaders], extras)
    if "ellipse" in extras:
        fused.extras["ellipse"] = following(extras["ellipse"], flat.boxes[leaders], fused.boxes)
    return DetectionSet(fused, clusters.offsets)


def merge_candidates(candidates: DetectionSet, iou: float, follow_mean: bool) -> DetectionSet:
    """One detector's candidates, averaged as WBF does (`follow_mean`) or as NMW does; best first.

    A cluster keeps its best score. The mean would punish an object for each weak candidate that also saw it.
    """
    flat, offsets = candidates.flat, candidates.offsets
    order = best_first(flat.scores, offsets)
    clusters = _clusters(flat, flat.scores.astype(np.float64), order, offsets, iou, follow_mean)
    return DetectionSet(flat[clusters.leaders].but(boxes=clusters.boxes), clusters.offsets)


def _shares(weights: Sequence[float] | None, models: int) -> Array:
    if not models:
        raise InputError("There is nothing to fuse. Give the detections of at least one model.")
    values = np.ones(models) if weights is None else np.asarray(weights, np.float64)
    if values.shape != (models,):
        raise InputError(f"There are {models} outputs to fuse, but {values.size} weights. Give one weight for each.")
    if not (values.min() >= 0 and 0 < values.sum() < np.inf):
        raise InputError(f"Weights must be finite, not negative and not all 0, but they are {values.tolist()}.")
    return values / values.sum()


def _fault(sets: Sequence[DetectionSet]) -> str:
    for number, member in enumerate(sets, 1):
        scores = member.flat.scores
        outside = scores[~((scores >= 0) & (scores <= 1))]
        if len(outside):
            return f"Output {number} has the score {outside[0]:g}. Fusion averages scores: scale them to 0-1 first."
    number = [bool(np.isfinite(member.flat.boxes).all()) for member in sets].index(False) + 1
    return f"Output {number} has a box whose corners are not finite numbers. Remove it."


class _Clusters(NamedTuple):
    boxes: Array  # [clusters, 4] float32, the weighted means
    leaders: Array  # the row of each cluster's strongest box
    strengths: Array  # summed over each cluster
    sizes: Array
    offsets: Array  # [images + 1]


def _clusters(
    flat: Detections, strengths: Array, order: Array, offsets: Array, iou: float, follow_mean: bool
) -> _Clusters:
    count = len(flat)
    out = _Clusters(
        np.empty((count, 4), np.float32), np.empty(count, np.int64), np.empty(count), np.empty(count), offsets * 0
    )
    counts = offsets[1:] - offsets[:-1]
    scratch = *new_table(counts), np.empty((counts.max(initial=0), 4))
    _cluster(flat.boxes, strengths, flat.labels, order, offsets, float(iou), follow_mean, *scratch, *out)
    end = out.offsets[-1]
    return _Clusters(out.boxes[:end], out.leaders[:end], out.strengths[:end], out.sizes[:end], out.offsets)


@kernel
def _cluster(
    boxes: Array,
    strengths: Array,
    labels: Array,
    order: Array,
    offsets: Array,
    iou: float,
    follow_mean: bool,
    table: Table,
    found: Array,
    sums: Array,
    means: Array,
    leaders: Array,
    totals: Array,
    sizes: Array,
    cluster_offsets: Array,
) -> None:
    """WBF compares a box with each cluster's mean. NMW compares it with the leader, and weighs it by that IoU too."""
    for image in range(len(offsets) - 1):
        first, count = cluster_offsets[image], np.int64(0)
        rows = order[offsets[image] : offsets[image + 1]]
        clear(table, boxes, rows)
        for row in rows:
            box = box_at(boxes, row)
            if box[2] <= box[0] or box[3] <= box[1]:
                continue
            slot, best = count, iou
            for index in range(touching(table, np.int64(0), count, box, found)):
                cluster = first + found[index]
                if labels[leaders[cluster]] == labels[row]:
                    other = box_at(means, cluster) if follow_mean else box_at(boxes, leaders[cluster])
                    shared = overlap(box, other, np.bool_(False))
                    if shared > best:
                        slot, best = found[index], shared
            cluster, weight = first + slot, strengths[row]
            if slot == count:
                count += 1
                leaders[cluster], totals[cluster], sizes[cluster] = row, weight, 1
                for side in range(4):
                    means[cluster, side], sums[slot, side] = box[side], weight * box[side]
                put(table, slot, box)
                continue
            weight *= 1.0 if follow_mean else best
            totals[cluster] += weight
            sizes[cluster] += 1
            if weight > 0:
                for side in range(4):
                    sums[slot, side] += weight * box[side]
                    means[cluster, side] = sums[slot, side] / totals[cluster]
                if follow_mean:
                    put(table, slot, box_at(means, cluster))
        cluster_offsets[image + 1] = first + count
