"""What OpenCV lacks: a filter's response over many channels, and the distance transform of a map of scores."""

import numpy as np

from ablate.boxes.compiled import kernel
from ablate.boxes.detections import Array


def correlate(blocks: Array, weights: Array) -> Array:
    """[H - h + 1, W - w + 1] for `blocks` [C, H, W] and `weights` [C, h, w]. C is a multiple of 4."""
    (channels, height, width), (_, rows, columns) = blocks.shape, weights.shape
    if rows > height or columns > width:
        return np.empty((0, 0), np.float32)
    sums = np.zeros((height - rows + 1) * width, np.float32)
    _accumulate(blocks.reshape(channels, -1), width, np.ascontiguousarray(weights), sums[: len(sums) - columns + 1])
    return sums.reshape(-1, width)[:, : width - columns + 1]


@kernel
def _accumulate(planes: Array, width: int, weights: Array, sums: Array) -> None:
    """Rows lie end to end, which gives one long loop for SIMD. Sums that wrap around a row are not used."""
    for c in range(0, len(planes), 4):
        for y in range(weights.shape[1]):
            for x in range(weights.shape[2]):
                at = y * width + x
                p0, p1, p2, p3 = planes[c, at:], planes[c + 1, at:], planes[c + 2, at:], planes[c + 3, at:]
                w0, w1, w2, w3 = weights[c, y, x], weights[c + 1, y, x], weights[c + 2, y, x], weights[c + 3, y, x]
                for n in range(len(sums)):
                    sums[n] += (w0 * p0[n] + w1 * p1[n]) + (w2 * p2[n] + w3 * p3[n])


def distance_transform(scores: Array, cost: Array) -> tuple[Array, Array, Array]:
    """At each place, the most of `scores[y + dy, x + dx] - cost . (dx^2, dx, dy^2, dy)`, in linear time.

    The costs of the squares are positive. The other two results say where the most lies: for the place (y, x), in
    row = rows[y, x] and column = columns[row, x].
    """
    across, columns = _envelopes(np.ascontiguousarray(scores), float(cost[0]), float(cost[1]))
    best, rows = _envelopes(np.ascontiguousarray(across.T), float(cost[2]), float(cost[3]))
    return best.T, rows.T, columns


@kernel
def _envelopes(scores: Array, square: float, linear: float) -> tuple[Array, Array]:
    """Along each row: the upper envelope of one parabola per score, and whose parabola it is."""
    count = scores.shape[1]
    best, sources = np.empty_like(scores), np.empty(scores.shape, np.int32)
    owners, starts = np.empty(count, np.int64), np.empty(count + 1)  # parabola owners[k] is highest from starts[k]
    for row in range(len(scores)):
        top, owners[0], starts[0] = 0, 0, -np.inf
        for new in range(1, count):
            while True:
                old = owners[top]
                slope = (np.float64(scores[row, old]) - scores[row, new]) / (new - old)
                crossing = (new + old + (slope + linear) / square) / 2
                if top == 0 or crossing > starts[top]:
                    break
                top -= 1
            top += 1
            owners[top], starts[top] = new, crossing
        starts[top + 1], top = np.inf, 0
        for place in range(count):
            while starts[top + 1] < place:
                top += 1
            shift = owners[top] - place
            best[row, place] = scores[row, owners[top]] - (square * shift + linear) * shift
            sources[row, place] = owners[top]
    return best, sources
