"""Which detection overlaps which truth, and the greedy matcher on top. Every protocol starts here."""

from typing import NamedTuple

import numpy as np

from ..boxes.compiled import box_at, kernel, overlap
from ..boxes.detections import Array, DetectionSet
from ..boxes.table import Table, clear, new_table, put, touching
from ..data.dataset import ALL_CLASSES
from ..errors import InputError

# Pairs take 16 bytes each. They are refused past both of these.
PAIRS_PER_DETECTION = 64
FEW_PAIRS = 1 << 23


class Pairs(NamedTuple):
    """Detection d has the entries `starts[d]:starts[d + 1]`, by rising overlap and then by rising truth row."""

    starts: Array  # [detections + 1] int64
    truths: Array  # [pairs] int64 rows of the truth
    overlaps: Array  # [pairs] float64

    @property
    def detections(self) -> Array:
        """[pairs] each pair's detection."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def where(self, keep: Array) -> "Pairs":
        rows = np.flatnonzero(keep)
        return Pairs(np.searchsorted(rows, self.starts), self.truths[rows], self.overlaps[rows])

    def best_overlaps(self, skip: int = 0) -> Array:
        """[detections] each one's greatest overlap after `skip` greater ones; 0 where it has none."""
        return np.append(self.overlaps, 0)[np.where(np.diff(self.starts) > skip, self.starts[1:] - 1 - skip, -1)]

    def with_overlaps(self, overlaps: Array) -> "Pairs":
        order = np.lexsort((self.truths, overlaps, self.detections))
        return Pairs(self.starts, self.truths[order], overlaps[order])


def find_pairs(detections: DetectionSet, truth: DetectionSet, regions: Array, least: float) -> Pairs:
    """The touching pairs of one image and class whose overlap is `least` or more.

    Overlap is IoU; for the truths that `regions` [truths] marks, it is the share of the detection that lies inside.
    """
    found, real = detections.flat, truth.flat
    room, limit = 2 * len(found) + 16, max(PAIRS_PER_DETECTION * len(found), FEW_PAIRS)
    while True:
        pairs = Pairs(np.zeros(len(found) + 1, np.int64), np.empty(room, np.int64), np.empty(room))
        arrays = found.boxes, found.labels, detections.offsets, real.boxes, real.labels, truth.offsets
        if _find(*arrays, np.ascontiguousarray(regions), float(least), *new_table(truth.counts), *pairs):
            return Pairs(pairs.starts, pairs.truths[: pairs.starts[-1]], pairs.overlaps[: pairs.starts[-1]])
        if room >= limit:
            raise InputError(
                f"More than {limit:,} pairs of a detection and a truth overlap, which no real scene gives. "
                "Look for boxes that are repeated thousands of times."
            )
        room = min(4 * room, limit)


def match_greedily(pairs: Pairs, turns: Array, thresholds: Array, counted: Array, regions: Array) -> Array:
    """COCO's matching, for up to 16 rising `thresholds` and 4 planes at once: one bit of a 64-bit word for each.

    In `turns`, each detection takes the free truth that it overlaps most (the later one of equals) among those that
    the plane counts, `counted` [planes, truths]. Failing that, it takes another, and is excused. Regions stay free.
    Returns [detections, 2, 4] uint16: where it is a hit and where it is excused, by plane, with one bit per threshold.
    """
    lanes = np.zeros((counted.shape[1], 4), np.uint16)
    for plane, truths in enumerate(counted):
        lanes[:, plane] = truths * np.uint16(0xFFFF)
    words = np.zeros((len(turns), 2), np.int64)
    _match(*pairs, turns, thresholds, lanes.view(np.int64).ravel(), regions, np.zeros(len(lanes), np.int64), words)
    return words.view(np.uint16).reshape(-1, 2, 4)


@kernel
def _find(
    boxes: Array,
    labels: Array,
    offsets: Array,
    truth_boxes: Array,
    truth_labels: Array,
    truth_offsets: Array,
    regions: Array,
    least: float,
    table: Table,
    found: Array,
    starts: Array,
    truths: Array,
    overlaps: Array,
) -> bool:
    """Returns False if the pairs need more room."""
    end = 0
    for image in range(len(offsets) - 1):
        first = truth_offsets[image]
        count = truth_offsets[image + 1] - first
        clear(table, truth_boxes, np.arange(first, first + count))
        for slot in range(count):
            put(table, slot, box_at(truth_boxes, first + slot))
        for row in range(offsets[image], offsets[image + 1]):
            box = box_at(boxes, row)
            for index in range(touching(table, np.int64(0), count, box, found)):
                truth = first + found[index]
                if truth_labels[truth] != labels[row] and truth_labels[truth] != ALL_CLASSES:
                    continue
                shared = overlap(box, box_at(truth_boxes, truth), regions[truth])
                if shared < least:
                    continue
                if end == len(truths):
                    return False
                place = end
                while place > starts[row] and overlaps[place - 1] > shared:
                    truths[place], overlaps[place] = truths[place - 1], overlaps[place - 1]
                    place -= 1
                truths[place], overlaps[place] = truth, shared
                end += 1
            starts[row + 1] = end
    return True


@kernel
def _match(
    starts: Array,
    truths: Array,
    overlaps: Array,
    turns: Array,
    thresholds: Array,
    counted: Array,
    regions: Array,
    taken: Array,
    words: Array,
) -> None:
    for row in turns:
        unmatched = -1
        for fallback in range(2):
            for pair in range(starts[row + 1] - 1, starts[row] - 1, -1):
                truth, passed = truths[pair], 0
                while passed < len(thresholds) and overlaps[pair] >= thresholds[passed]:
                    passed += 1
                lanes = ((1 << passed) - 1) * 0x0001_0001_0001_0001 & unmatched & ~taken[truth]
                lanes &= ~counted[truth] if fallback else counted[truth]
                words[row, fallback] |= lanes
                unmatched &= ~lanes
                if not regions[truth]:
                    taken[truth] |= lanes
