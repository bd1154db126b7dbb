"""COCO's precision at 101 recalls, where each image counts as often as its weight says."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from ..boxes.compiled import kernel
from ..boxes.detections import Array
from .ranked import Ranked

RECALLS = np.linspace(0, 1, 101)  # exactly these floats: i / 100 differs in the last bit
_MOST_LANES = 128  # draws that go through the detections together; their state fits the first-level cache
_GROUP = 32  # lanes that share one 32-bit mask
_FEW_DRAWS = 4  # up to here, one draw at a time is faster
_NEVER = np.iinfo(np.int32).max


def precision_curves(ranked: Ranked, thresholds: range, weights: Array, truths: Array) -> Array:
    """[classes, thresholds, 101] for one draw: `weights` [images], and the `truths` [classes] that it holds."""
    curves = np.zeros((ranked.classes, len(thresholds), len(RECALLS)))
    scratch = np.empty((2, len(ranked.image) + 1), np.int64)
    _curves(ranked.hit, ranked.excused, weights[ranked.image], ranked.starts, thresholds.start, truths, scratch, curves)
    return curves


def average_precision(ranked: Ranked, thresholds: range, weights: Array) -> Array:
    """[draws, classes] for `weights` [draws, images] int32; NaN where a draw holds no truth of a class."""
    truths = ranked.truths(weights)
    result = np.empty(truths.shape)
    if len(weights) <= _FEW_DRAWS:
        for draw, row in enumerate(weights):
            result[draw] = precision_curves(ranked, thresholds, row, truths[draw]).mean(axis=(1, 2))
        return np.where(truths > 0, result, np.nan)
    hit, excused = ((bits >> thresholds.start) & ((1 << len(thresholds)) - 1) for bits in (ranked.hit, ranked.excused))
    narrow = weights.astype(np.min_scalar_type(weights.max(initial=0)))
    for first in range(0, len(weights), _MOST_LANES):
        lanes = min(_MOST_LANES, -(-(len(weights) - first) // _GROUP) * _GROUP)
        draws = np.arange(first, first + lanes) % len(weights)  # spare lanes repeat the first draws
        by_image = np.ascontiguousarray(narrow[draws].T).ravel()
        for label in np.flatnonzero(truths[draws].any(axis=0)):
            rows = slice(ranked.starts[label], ranked.starts[label + 1])
            peaks = np.zeros((len(RECALLS), len(thresholds), lanes), np.float32)
            state = *np.zeros((5, peaks[0].size), np.int32), np.zeros(peaks[0].size, np.float32)
            needed = _hits_needed(truths[draws, label])
            _peaks(
                hit[rows], excused[rows], ranked.image[rows], by_image, needed, *state, peaks.reshape(len(RECALLS), -1)
            )
            for sample in range(len(RECALLS) - 2, -1, -1):
                np.maximum(peaks[sample], peaks[sample + 1], out=peaks[sample])
            result[draws, label] = peaks.mean(axis=(0, 1), dtype=np.float64)
    return np.where(truths > 0, result, np.nan)


def _hits_needed(truths: Array) -> Array:
    """[lanes, 102] the fewest hits whose recall, as a float, reaches each of `RECALLS`; then a sentinel."""
    total = np.maximum(truths, 1)[:, None]
    needed = np.rint(RECALLS * total)
    needed += needed / total < RECALLS
    return np.column_stack([needed, np.full(len(total), _NEVER)]).astype(np.int32)


@kernel
def _curves(
    hit: Array, excused: Array, weight: Array, starts: Array, first_bit: int, truths: Array, scratch: Array, out: Array
) -> None:
    for label in range(len(truths)):
        if truths[label] == 0:
            continue
        for threshold in range(out.shape[1]):
            bit = first_bit + threshold
            hits = seen = points = 0
            for row in range(np.uint64(starts[label]), np.uint64(starts[label + 1])):  # no branch, so none is missed
                is_hit = (hit[row] >> bit) & 1
                hits += weight[row] * is_hit
                seen += weight[row] * (~(excused[row] >> bit) & 1)
                scratch[0, np.uint64(points)], scratch[1, np.uint64(points)] = hits, seen
                points += is_hit
            best = 0.0
            for sample in range(len(RECALLS) - 1, -1, -1):
                while points > 0 and scratch[0, points - 1] / truths[label] >= RECALLS[sample]:
                    points -= 1
                    precision = scratch[0, points] / scratch[1, points]  # NaN before any weight, and never greater
                    best = precision if precision > best else best
                out[label, threshold, sample] = best


@kernel
def _peaks(
    hit: Array,
    excused: Array,
    image: Array,
    weights: Array,
    needed: Array,
    seen: Array,
    hits: Array,
    spared: Array,
    sample: Array,
    goal: Array,
    best: Array,
    peaks: Array,
) -> None:
    """Fills `peaks` [101, cells] with the best precision from each recall up to the next.

    A cell is one threshold in one lane, and `weights` is [images x lanes]. A cell stays at its `sample` of the recalls
    until its `hits` reach its `goal`. Loops over lanes have unsigned indices and no branches, so they become SIMD.
    """
    lanes, end = len(needed), len(hit)
    while end > 0 and hit[end - 1] == 0:
        end -= 1
    for row in range(end):
        source = np.uint64(image[row] * lanes)
        for lane in range(np.uint64(lanes)):
            seen[lane] += weights[source + lane]
        bits = np.int64(excused[row])
        while bits:
            base = np.uint64(trailing_zeros(bits) * lanes)
            bits &= bits - 1
            for lane in range(np.uint64(lanes)):
                spared[base + lane] += weights[source + lane]
        bits = np.int64(hit[row])
        # Precision rises through a run of hits, so only a run's last can be a peak.
        run_ends = bits & ~np.int64(hit[row + 1]) if row + 1 < end else bits
        while bits:
            base = np.uint64(trailing_zeros(bits) * lanes)
            bits &= bits - 1
            for lane in range(np.uint64(lanes)):
                hits[base + lane] += weights[source + lane]
        while run_ends:
            start = trailing_zeros(run_ends) * lanes
            run_ends &= run_ends - 1
            for group in range(0, lanes, _GROUP):
                arrived = np.uint32(0)
                for bit in range(np.uint64(_GROUP)):
                    own, cell = np.uint64(group) + bit, np.uint64(start + group) + bit
                    precision = np.float32(hits[cell]) / np.float32(np.int32(seen[own] - spared[cell]))
                    short = hits[cell] < goal[cell]
                    best[cell] = precision if short & (precision > best[cell]) else best[cell]
                    arrived = np.uint32(arrived | np.uint32(np.uint32(not short) << np.uint32(bit)))
                while arrived:
                    draw = group + np.int64(trailing_zeros(arrived))
                    arrived = np.uint32(arrived & (arrived - np.uint32(1)))
                    place = start + draw
                    peaks[sample[place], place] = best[place]
                    while hits[place] >= needed[draw, sample[place] + 1]:
                        sample[place] += 1
                    goal[place] = needed[draw, sample[place] + 1]
                    best[place] = hits[place] / (seen[draw] - spared[place]) if hits[place] else 0.0
    for place in range(len(best)):
        peaks[sample[place], place] = best[place]
