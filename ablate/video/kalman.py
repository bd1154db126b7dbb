"""SORT's Kalman filter (Bewley et al. 2016) over a table of tracks, one row each.

The state is the centre, the area, the ratio w / h, and the speeds of all but the last. Its noises are diagonal, so the
filter falls apart into one of value and speed for each of the first three, and a scalar one for the ratio.
"""

import numpy as np

from ..boxes.compiled import Box, box_at, kernel, overlap
from ..boxes.detections import Array

# A track's columns. Each of the first three filters has five: value, speed, and their covariance as vv, vs, ss.
X, Y, AREA, RATIO, RATIO_VARIANCE = 0, 5, 10, 15, 16
ID, LABEL, HITS, STREAK, MISSES, BORN, SEEN, PROVED, LAST_SHOWN = range(17, 26)
COLUMNS = LAST_SHOWN + 5  # the last box and score

# A sighting's columns: the box and score, and after MISSED those of the track's sighting before.
SCORE, CLASS, TRACK, SHOWN, NEWLY_SHOWN, BRIDGED, MISSED, BEFORE = range(4, 12)
SIGHTING = BEFORE + 5

TOLERANCE = 2e-3  # seconds; containers round their timestamps
TENTATIVE_GAP = 0.2  # seconds for which a track that is not confirmed may go undetected


@kernel
def predict(tracks: Array, steps: int, hold_size: bool) -> Array:
    """Moves every track on by `steps` frames, and gives their boxes. `hold_size` stops lost tracks from growing."""
    boxes = np.empty((len(tracks), 4))
    for row in range(len(tracks)):
        track = tracks[row]
        if track[MISSES]:
            track[STREAK] = 0
        for _ in range(steps):
            if track[AREA] + track[AREA + 1] <= 0 or (hold_size and track[MISSES]):
                track[AREA + 1] = 0
            for at in (X, Y, AREA):
                track[at] += track[at + 1]
                track[at + 2] += 2 * track[at + 3] + track[at + 4] + 1
                track[at + 3] += track[at + 4]
                track[at + 4] += 0.0001 if at == AREA else 0.01
            track[RATIO_VARIANCE] += 1
        boxes[row, 0], boxes[row, 1], boxes[row, 2], boxes[row, 3] = _box_of(track)
    return boxes


@kernel
def costs(tracks: Array, predicted: Array, rows: Array, boxes: Array, labels: Array, columns: Array) -> Array:
    """[rows, columns] minus the IoU of those tracks and those detections; 0 between classes."""
    table = np.zeros((len(rows), len(columns)))
    left, right = boxes[columns, 0], boxes[columns, 2]
    for row in range(len(rows)):
        own, label = box_at(predicted, rows[row]), tracks[rows[row], LABEL]
        for column in range(len(columns)):
            if (left[column] < own[2]) & (right[column] > own[0]) and labels[columns[column]] == label:
                table[row, column] = -overlap(own, box_at(boxes, columns[column]), False)
    return table


@kernel
def advance(
    tracks: Array,
    taken: Array,
    births: Array,
    found: tuple[Array, Array, Array],
    now: float,
    first_id: int,
    rules: tuple[int, float, float, bool, bool, bool],
) -> tuple[Array, Array]:
    """Corrects each track by the detection that it has `taken` (-1 for none), and starts one on each of `births`.

    Returns the tracks that live on, and the sightings of those that were detected.
    """
    boxes, scores, labels = found
    min_hits, min_length, max_gap, bridge, smooth, at_start = rules
    total = len(tracks) + len(births)
    table, sightings = np.zeros((total, COLUMNS)), np.zeros((total, SIGHTING))
    alive = seen = 0
    for row in range(total):
        is_old = row < len(tracks)
        track, detection = table[alive], taken[row] if is_old else births[row - len(tracks)]
        for column in range(COLUMNS):
            track[column] = tracks[row, column] if is_old else 0.0
        if detection < 0:
            track[MISSES] += 1
            patience = min(max_gap, TENTATIVE_GAP) if bridge and track[HITS] < min_hits else max_gap
            alive += track[MISSES] <= 1 or now - track[SEEN] <= patience + TOLERANCE
            continue
        box = box_at(boxes, detection)
        if is_old:
            _correct(track, box)
            track[HITS] += 1
            track[STREAK] += 1
        else:
            _begin(track, box)
            track[ID], track[LABEL], track[BORN] = first_id + row - len(tracks), labels[detection], now
        confirmed = track[HITS] >= min_hits if bridge else track[STREAK] >= min_hits or at_start
        shown = confirmed and now - track[BORN] >= min_length - TOLERANCE
        sighting = sightings[seen]
        sighting[0], sighting[1], sighting[2], sighting[3] = _box_of(track) if smooth else box
        sighting[SCORE], sighting[CLASS], sighting[TRACK] = scores[detection], track[LABEL], track[ID]
        sighting[SHOWN], sighting[NEWLY_SHOWN], sighting[MISSED] = shown, shown and not track[PROVED], track[MISSES]
        for column in range(5):
            sighting[BEFORE + column], track[LAST_SHOWN + column] = track[LAST_SHOWN + column], sighting[column]
        track[MISSES], track[SEEN], track[PROVED] = 0, now, shown
        alive, seen = alive + 1, seen + 1
    return table[:alive], sightings[:seen]


@kernel
def _box_of(track: Array) -> Box:
    width = np.sqrt(track[AREA] * track[RATIO])
    height = track[AREA] / width
    return track[X] - width / 2, track[Y] - height / 2, track[X] + width / 2, track[Y] + height / 2


@kernel
def _measure(box: Box) -> Box:
    width, height = box[2] - box[0], box[3] - box[1]
    return box[0] + width / 2, box[1] + height / 2, width * height, width / height


@kernel
def _begin(track: Array, box: Box) -> None:
    track[X], track[Y], track[AREA], track[RATIO] = _measure(box)
    track[RATIO_VARIANCE] = 10
    for at in (X, Y, AREA):
        track[at + 2], track[at + 4] = 10, 1e4


@kernel
def _correct(track: Array, box: Box) -> None:
    measured = _measure(box)
    for index in range(3):
        at = 5 * index
        spread = track[at + 2] + (10 if at == AREA else 1)
        value_gain, speed_gain, surprise = track[at + 2] / spread, track[at + 3] / spread, measured[index] - track[at]
        track[at] += value_gain * surprise
        track[at + 1] += speed_gain * surprise
        track[at + 4] -= speed_gain * track[at + 3]
        track[at + 3] *= 1 - value_gain
        track[at + 2] *= 1 - value_gain
    gain = track[RATIO_VARIANCE] / (track[RATIO_VARIANCE] + 10)
    track[RATIO] += gain * (measured[3] - track[RATIO])
    track[RATIO_VARIANCE] *= 1 - gain
