"""Combining the candidates of tiles, so that a seam neither loses an object nor leaves a piece of one.

A box that ends at a tile's inner edge is cut. If the neighbouring tile sees all that it covers, it is dropped: that
tile answers for the object. Otherwise it crosses the whole shared strip, so no tile sees the object whole, and it is
completed with the neighbour's box that agrees with it inside the strip.
"""

from collections.abc import Sequence

import numpy as np

from .detections import Array, Detections
from .overlap import iou_matrix

EDGE_SHARE = 0.15  # a cut box may stop short of the edge by this share of its length: detectors are not exact
PARTNER_SHARE = 0.5  # of a piece's score, that its partner needs: weak candidates lie everywhere
AGREEMENT = 0.5  # the IoU, inside the strip, above which two pieces are one object


def combine_tiles(tiles: Sequence[Detections], windows: Array, columns: int, slack: float) -> Detections:
    """`tiles` are in the frame's pixels, row by row like `windows`. An edge is at least `slack` pixels thick."""
    rows = [
        _chain(tiles[first : first + columns], windows[first : first + columns], 0, slack)
        for first in range(0, len(tiles), columns)
    ]
    return _chain(rows, windows[::columns], 1, slack)


def _chain(parts: Sequence[Detections], windows: Array, axis: int, slack: float) -> Detections:
    joined = parts[0]
    for index in range(1, len(parts)):
        start, stop = float(windows[index, axis]), float(windows[index - 1, axis + 2])
        before = _Side(joined, axis, start, stop, slack, is_before=True)
        after = _Side(parts[index], axis, start, stop, slack, is_before=False)
        joined = Detections.concatenate([before.completed_by(after), after.completed_by(before)])
    return joined


class _Side:
    """The candidates on one side of a seam, whose strip runs from `start` to `stop` along `axis`."""

    def __init__(self, found: Detections, axis: int, start: float, stop: float, slack: float, is_before: bool) -> None:
        self.found = found
        self.cut_end = axis + 2 if is_before else axis  # the column of the side that the tile's edge can cut
        low, high = found.boxes[:, axis], found.boxes[:, axis + 2]
        margin = np.maximum(np.minimum(EDGE_SHARE * (high - low), (stop - start) / 4), slack)
        at_start, at_stop = low <= start + margin, high >= stop - margin
        self.cut = at_stop if is_before else at_start
        self.spanning = at_start & at_stop
        # A detector that guesses past the edge has said where the object ends. A thin strip cannot overrule that.
        guessed = (high - stop if is_before else start - low) > margin
        self.pieces = np.flatnonzero(self.spanning & ~(guessed & (stop - start < (high - low) / 2)))
        # What lies in the strip, which is widened so that abutting tiles have one too.
        self.in_strip = found.boxes.copy()
        self.in_strip[:, axis] = np.where(at_start, start - 1, np.minimum(low, stop))
        self.in_strip[:, axis + 2] = np.where(at_stop, stop + 1, np.maximum(high, start))
        length = self.in_strip[:, axis + 2] - self.in_strip[:, axis]
        self.partners = np.flatnonzero(length > AGREEMENT * (stop - start + 2))

    def completed_by(self, other: "_Side") -> Detections:
        found, pieces, partners = self.found, self.pieces, other.found[other.partners]
        boxes = found.boxes.copy()
        if len(pieces) and len(partners):
            agreement = iou_matrix(self.in_strip[pieces], other.in_strip[other.partners])
            possible = (agreement > AGREEMENT) & (found.labels[pieces, None] == partners.labels)
            possible &= partners.scores >= PARTNER_SHARE * found.scores[pieces, None]
            paired = possible.any(axis=1)
            best = np.where(possible, agreement * partners.scores, -np.inf).argmax(axis=1)
            own, theirs = boxes[pieces[paired]], partners.boxes[best[paired]]
            whole = np.hstack([np.minimum(own, theirs)[:, :2], np.maximum(own, theirs)[:, 2:]])
            whole[:, self.cut_end], whole[:, other.cut_end] = theirs[:, self.cut_end], own[:, other.cut_end]
            boxes[pieces[paired]] = whole
        return found.but(boxes=boxes)[self.spanning | ~self.cut]
