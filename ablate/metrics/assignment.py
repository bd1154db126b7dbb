"""The one-to-one matching with the greatest total overlap, at every score threshold in one pass."""

import numpy as np

from ..boxes.compiled import kernel
from ..boxes.detections import Array
from .pairs import Pairs


def assignment_gains(pairs: Pairs, order: Array, truths: int, values: Array) -> Array:
    """Adds the detections in `order`, and keeps the matching optimal after each.

    `values` [K, pairs] is what each pair is worth. Returns [K, detections]: what each addition, in `order`, changes in
    the sum over the matched pairs. Its running sum is what the Hungarian method would give at each threshold.
    """
    gains = np.zeros((len(values), len(order)))
    state = np.full(truths, -1), np.full(len(order), -1), np.full(truths, -np.inf), *np.empty((2, truths), np.int64)
    _assign(*pairs, pairs.detections, order, np.ascontiguousarray(values, float), *state, gains)
    return gains


@kernel
def _assign(
    starts: Array,
    truths: Array,
    overlaps: Array,
    detections: Array,
    order: Array,
    values: Array,
    truth_pair: Array,
    detection_pair: Array,
    gain: Array,
    via: Array,
    reached: Array,
    out: Array,
) -> None:
    """One more detection changes the best matching along one path: it takes a truth, whose owner moves on, and so on.

    Bellman-Ford finds the best path: `gain[t]` is that of the best one that takes truth t, through the pair `via[t]`.
    `truth_pair` and `detection_pair` hold the matching, with -1 for free.
    """
    for rank in range(len(order)):
        count, improved = 0, True
        while improved:
            improved, index = False, -1
            while index < count:
                mover, base = order[rank], 0.0
                if index >= 0:
                    held = truth_pair[reached[index]]
                    mover, base = (detections[held], gain[reached[index]] - overlaps[held]) if held >= 0 else (-1, 0.0)
                index += 1
                if mover < 0:
                    continue
                for pair in range(starts[mover], starts[mover + 1]):
                    truth = truths[pair]
                    if base + overlaps[pair] > gain[truth] + 1e-12:
                        if gain[truth] == -np.inf:
                            reached[count] = truth
                            count += 1
                        else:
                            improved = True
                        gain[truth], via[truth] = base + overlaps[pair], pair
        end, best = -1, 1e-12
        for index in range(count):
            truth = reached[index]
            total = gain[truth] - (overlaps[truth_pair[truth]] if truth_pair[truth] >= 0 else 0.0)
            if total > best:
                end, best = truth, total
            gain[truth] = -np.inf
        if end >= 0 and truth_pair[end] >= 0:
            detection_pair[detections[truth_pair[end]]] = -1
        while end >= 0:
            pair, dropped = via[end], truth_pair[end]
            for row in range(len(values)):
                out[row, rank] += values[row, pair] - (values[row, dropped] if dropped >= 0 else 0.0)
            left = detection_pair[detections[pair]]
            truth_pair[end] = detection_pair[detections[pair]] = pair
            end = truths[left] if left >= 0 else -1
