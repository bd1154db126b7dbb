"""Non-maximum suppression: greedy, DIoU, and linear and Gaussian Soft-NMS. Classes never suppress each other."""

import math
from enum import IntEnum

import numpy as np

from .compiled import Box, box_at, inner_kernel, kernel, overlap
from .detections import Array, DetectionSet
from .ranking import best_first
from .table import Table, clear, new_table, put, touching

Turn = tuple[float, float]  # a waiting box's score and row, side by side so that the heap reads one cache line


class Decay(IntEnum):
    """What a kept box does to the score of a weaker one."""

    GREEDY = 0  # removes it if IoU > threshold
    DIOU = 1  # removes it if DIoU > threshold
    LINEAR = 2  # times 1 - IoU, if IoU > threshold
    GAUSSIAN = 3  # times exp(-IoU^2 / sigma)


def nms(
    candidates: DetectionSet, decay: Decay, parameter: float, min_score: float = 0.0, max_boxes: int | None = None
) -> DetectionSet:
    """The kept boxes of each image, best first. `parameter` is the IoU threshold, or the Gaussian's sigma."""
    flat = candidates.flat
    order = best_first(flat.scores, candidates.offsets)
    rows, scores = np.empty(len(flat), np.int64), np.empty(len(flat), np.float32)
    offsets = np.zeros_like(candidates.offsets)
    _suppress(
        flat.boxes.take(order, axis=0),
        flat.scores[order].astype(np.float64),
        flat.labels[order],
        order,
        candidates.offsets,
        int(decay),
        float(parameter),
        float(np.float32(min_score)),
        len(flat) if max_boxes is None else max_boxes,
        *new_table(candidates.counts),
        np.zeros(len(flat), np.int64),
        np.empty((len(flat), 2)),
        rows,
        scores,
        offsets,
    )
    return DetectionSet(flat[order[rows[: offsets[-1]]]].but(scores=scores[: offsets[-1]]), offsets)


_GREEDY, _DIOU, _LINEAR = int(Decay.GREEDY), int(Decay.DIOU), int(Decay.LINEAR)


@kernel
def _factor(a: Box, b: Box, decay: int, parameter: float) -> float:
    """What a score is multiplied by; -1 removes the box."""
    iou = overlap(a, b, np.bool_(False))
    if decay == _DIOU and iou > parameter:
        across, down = a[0] + a[2] - b[0] - b[2], a[1] + a[3] - b[1] - b[3]  # twice the distance of the centres
        width, height = max(a[2], b[2]) - min(a[0], b[0]), max(a[3], b[3]) - min(a[1], b[1])
        iou -= (across * across + down * down) / (4 * (width * width + height * height))
    if decay in (_GREEDY, _DIOU):
        return -1.0 if iou > parameter else 1.0
    if decay == _LINEAR:
        return 1 - iou if iou > parameter else 1.0
    return math.exp(-iou * iou / parameter)


@inner_kernel
def _ahead(a: Turn, b: Turn, order: Array) -> bool:
    return a[0] > b[0] or (a[0] == b[0] and order[int(a[1])] < order[int(b[1])])


@inner_kernel
def _turn(heap: Array, place: int) -> Turn:
    return heap[place, 0], heap[place, 1]


@inner_kernel
def _settle(heap: Array, size: int, order: Array, place: int, turn: Turn) -> None:
    """Puts `turn` in the heap's free `place`, then moves it up or down to where it belongs."""
    while place > 0 and _ahead(turn, _turn(heap, (place - 1) // 2), order):
        heap[place, 0], heap[place, 1] = _turn(heap, (place - 1) // 2)
        place = (place - 1) // 2
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size and _ahead(_turn(heap, child + 1), _turn(heap, child), order):
            child += 1
        if not _ahead(_turn(heap, child), turn, order):
            break
        heap[place, 0], heap[place, 1] = _turn(heap, child)
        place = child
    heap[place, 0], heap[place, 1] = turn


@kernel
def _suppress(
    boxes: Array,
    scores: Array,
    labels: Array,
    order: Array,
    offsets: Array,
    decay: int,
    parameter: float,
    min_score: float,
    max_boxes: int,
    table: Table,
    found: Array,
    checked: Array,
    heap: Array,
    kept_rows: Array,
    kept_scores: Array,
    kept_offsets: Array,
) -> None:
    """Decay is lazy: only the best candidate meets the boxes kept since it was last `checked`.

    If its score falls, it waits in `heap` for its new turn. The result is that of decaying all after every pick.
    The rows come best first, so that they are read in sequence. `order` has their first places, which break ties.
    """
    for image in range(len(offsets) - 1):
        first, position = kept_offsets[image], offsets[image]
        kept = waiting = np.int64(0)
        clear(table, boxes, np.arange(position, offsets[image + 1]))
        while kept < max_boxes and (waiting > 0 or position < offsets[image + 1]):
            fresh = position < offsets[image + 1]
            if fresh and (waiting == 0 or _ahead((scores[position], float(position)), _turn(heap, np.int64(0)), order)):
                row = position
                position += 1
            else:
                row = int(heap[0, 1])
                waiting -= 1
                _settle(heap, waiting, order, np.int64(0), _turn(heap, waiting))
            score = scores[row]
            if score < min_score:
                break
            box, removed = box_at(boxes, row), False
            for index in range(touching(table, checked[row], kept, box, found)):
                other = kept_rows[first + found[index]]
                if labels[other] == labels[row]:
                    factor = _factor(box, box_at(boxes, other), decay, parameter)
                    score *= factor
                    removed = factor < 0 or score < min_score
                    if removed:
                        break
            if removed:
                continue
            if score == scores[row]:
                put(table, kept, box)
                kept_rows[first + kept], kept_scores[first + kept] = row, score
                kept += 1
            else:
                scores[row], checked[row] = score, kept
                waiting += 1
                _settle(heap, waiting, order, waiting - 1, (score, float(row)))
        kept_offsets[image + 1] = first + kept
