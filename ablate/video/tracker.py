"""SORT, as published or with its tuning: a second pass over weak boxes, bridged gaps, and no short tracks."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..boxes.detections import Array, Detections
from ..data.limits import MAX_TRACKED_BOXES
from ..errors import InputError
from ..recipe import Track
from . import kalman
from .kalman import BEFORE, BRIDGED, CLASS, MISSED, NEWLY_SHOWN, SCORE, SHOWN, TRACK
from .settings import BLIND_SCORES, resolve_track

WEAK_IOU = 0.5  # a weak box must fit its track at least this well


@dataclass(frozen=True, slots=True)
class Frame:
    number: int  # from 1; numbers are skipped where frames were
    seconds: float  # since the first frame
    size: tuple[int, int] = (0, 0)
    pixels: Array | None = None  # [H, W, 3] uint8 BGR


class Tracker:
    """Gives detections ids. Its results have the extras `track` and `bridged`, which marks interpolated boxes."""

    def __init__(self, settings: Track | None = None, fps: float = 30.0) -> None:
        if not 0 < fps < math.inf:
            raise InputError(f"The frame rate must be a positive number, not {fps}.")
        self.settings, self.fps = resolve_track(settings or Track()), fps
        own = self.settings
        self.min_score = own.min_score if isinstance(own.min_score, float | int) else BLIND_SCORES[own.preset or ""]
        self._floor = np.float32(min(self.min_score, math.inf if own.low_score is None else own.low_score))
        self._iou, self._min_hits = own.iou or 0.0, own.min_hits or 0
        self._times = float(own.min_length or 0), float(own.max_gap or 0)
        self._next_id = 1
        self._forget()

    def update(self, found: Detections) -> Detections:
        """The confirmed tracks that were detected in this, the next frame. Call it for empty frames too."""
        return _shown(self._step(Frame(self._number + 1, self._number / self.fps), found))

    def follow(self, detections: Iterable[Detections]) -> Iterator[Detections]:
        """One result per frame of a clip. With `bridge`, it reads `max_gap` + `min_length` seconds ahead."""
        frames = (Frame(index + 1, index / self.fps) for index in count())
        return (tracks for _, tracks in self.follow_frames(zip(frames, detections, strict=False)))

    def follow_frames(self, frames: Iterable[tuple[Frame, Detections]]) -> Iterator[tuple[Frame, Detections]]:
        """No track outlives the call, and no later call uses its ids again."""
        self._forget()
        if not self.settings.bridge:
            yield from ((frame, _shown(self._step(frame, found))) for frame, found in frames)
            return
        waiting: deque[tuple[Frame, list[Array]]] = deque()  # each with its sightings, which later frames add to
        proved: dict[float, None] = {}  # lately, and so perhaps after some sighting that still waits
        delay = sum(self._times) + kalman.TOLERANCE

        def release() -> tuple[Frame, Detections]:
            frame, parts = waiting.popleft()
            rows = np.concatenate(parts)
            for row in np.flatnonzero(rows[:, SHOWN] == 0).tolist():
                rows[row, SHOWN] = rows[row, TRACK] in proved
            return frame, _shown(rows)

        for frame, found in frames:
            sightings = self._step(frame, found)
            proved |= dict.fromkeys(sightings[sightings[:, NEWLY_SHOWN] > 0, TRACK].tolist())
            while len(proved) > 2 * MAX_TRACKED_BOXES:
                del proved[next(iter(proved))]
            for back, rows in _between(sightings[sightings[:, MISSED] > 0]):
                waiting[-back][1].append(rows)
            waiting.append((frame, [sightings]))
            while len(waiting) > self._min_hits + 2 and frame.seconds - waiting[0][0].seconds > delay:
                yield release()
        while waiting:
            yield release()

    def warm_up(self) -> None:
        """Compiles the kernels, so that a stream's first frames need not wait for that."""
        list(Tracker().follow([Detections([[0, 0, 1, 1]])] * 2))

    def _forget(self) -> None:
        self._tracks = np.empty((0, kalman.COLUMNS))
        self._number = self._frames = 0

    def _step(self, frame: Frame, found: Detections) -> Array:
        tracks, boxes, own = self._tracks, found.boxes, self.settings
        sides = boxes[:, 2:] - boxes[:, :2]
        usable = (found.scores >= self._floor) & (sides[:, 0] > 0) & (sides[:, 1] > 0) & np.isfinite(sides.sum(axis=1))
        if np.count_nonzero(usable) > MAX_TRACKED_BOXES:
            raise InputError(
                f"Frame {frame.number} has {usable.sum():,} boxes to track, and the limit is {MAX_TRACKED_BOXES:,}. "
                "Suppress them first, or raise track.min_score and track.low_score."
            )
        strong = usable & (found.scores >= np.float32(self.min_score))
        predicted = kalman.predict(tracks, frame.number - self._number if self._frames else 1, bool(own.bridge))
        self._number, self._frames = frame.number, self._frames + 1
        taken = np.full(len(tracks), -1)

        def pair(among: Array, free: Array, least: float) -> None:
            rows, columns = np.flatnonzero(among), np.flatnonzero(free)
            if len(rows) and len(columns):
                table = kalman.costs(tracks, predicted, rows, boxes, found.labels, columns)
                chosen = linear_sum_assignment(table)
                good = table[chosen] <= -least
                taken[rows[chosen[0][good]]] = matched = columns[chosen[1][good]]
                free[matched] = False

        # A track that has just begun, often on a stray box, must not take the box of one that is confirmed.
        first = tracks[:, kalman.HITS] >= (self._min_hits if own.bridge else 0)
        weak = usable & ~strong
        pair(first, strong, self._iou)
        pair(first & (taken < 0), weak, max(self._iou, WEAK_IOU))
        pair(~first, strong, self._iou)
        births = np.flatnonzero(strong)
        rules = self._min_hits, *self._times, bool(own.bridge), bool(own.smooth), self._frames <= self._min_hits
        self._tracks, sightings = kalman.advance(
            tracks, taken, births, (boxes, found.scores, found.labels), float(frame.seconds), self._next_id, rules
        )
        self._next_id += len(births)
        return sightings


def _between(returned: Array) -> Iterator[tuple[int, Array]]:
    """For each earlier frame, counted back, the sightings that these tracks would have had in it."""
    for back in range(1, int(returned[:, MISSED].max(initial=0)) + 1):
        returned = returned[returned[:, MISSED] >= back]
        rows = returned.copy()
        rows[:, :CLASS] += (returned[:, BEFORE:] - returned[:, :CLASS]) * back / (returned[:, MISSED, None] + 1)
        rows[:, BRIDGED] = 1
        yield back, rows


def _shown(sightings: Array) -> Detections:
    rows = sightings[sightings[:, SHOWN] > 0]
    extras = {"track": rows[:, TRACK].astype(np.int64), "bridged": rows[:, BRIDGED] > 0}
    return Detections(rows[:, :4], rows[:, SCORE], rows[:, CLASS], extras)
