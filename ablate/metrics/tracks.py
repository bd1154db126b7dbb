"""Matches tracks to true tracks as TrackEval does, for MOTA, IDF1 and HOTA. `track_figures` reads the result."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..boxes.detections import Array, Detections, DetectionSet
from ..boxes.overlap import iou_matrix
from ..data.clips import clips_of
from ..data.dataset import ALL_CLASSES, Dataset, Image
from ..data.limits import MAX_TRACKED_BOXES
from ..errors import InputError

EPSILON = np.finfo(float).eps
SAME_PLACE = 0.5 - EPSILON  # the IoU from which MOTA and IDF1 count a match
CONTINUITY = 1000  # outweighs any overlap, so that last frame's pairs stay together
ALPHAS = np.arange(0.05, 0.99, 0.05)  # HOTA's thresholds of IoU


@dataclass(frozen=True)
class _Frame:
    """What is scored in one image. People and tracks are numbered from 0, across all clips."""

    image: int
    people: Array
    tracks: Array
    pairs: tuple[Array, Array]  # those that overlap, as rows of `people` and of `tracks`
    overlaps: Array  # [pairs]

    def best_pairs(self, worth: Array) -> Array:
        """Those of the one-to-one matching of the greatest total `worth` [pairs]."""
        table, places = np.zeros((2, len(self.people), len(self.tracks)))
        table[self.pairs], places[self.pairs] = worth, np.arange(len(worth))
        chosen = linear_sum_assignment(-table)
        return places[chosen][table[chosen] > EPSILON].astype(np.int64)

    def ids(self, pairs: Array | slice = slice(None)) -> Array:
        """[2, pairs] the person and the track."""
        return np.stack([self.people[self.pairs[0][pairs]], self.tracks[self.pairs[1][pairs]]])


def match_tracks(data: Dataset, truth: DetectionSet, found: DetectionSet) -> dict[str, Array]:
    """Each clip is a sequence of its own. All that is kept names its image, so that images can be resampled."""
    clips = clips_of(data)
    clip_of_image = np.empty(len(data), np.int64)
    for number, clip in enumerate(clips):
        clip_of_image[clip.images] = number
    scored = ~truth.flat.extras["ignore"]
    person = _numbered(data, truth, scored, clip_of_image, "The truth")
    track = _numbered(data, found, np.ones(len(found.flat), bool), clip_of_image, "The tracks")
    frames = [
        _scored_part(image, data.images[image], truth[image], found[image], person[image], track[image])
        for clip in clips
        for image in clip.images.tolist()
    ]

    def listed(ids: list[Array]) -> Array:
        images = np.repeat([frame.image for frame in frames], [each.shape[-1] for each in ids])
        return np.vstack([images, np.concatenate(ids, axis=-1)])

    people, tracks = listed([frame.people for frame in frames]), listed([frame.tracks for frame in frames])
    candidates, overlaps = listed([frame.ids() for frame in frames]), np.concatenate([f.overlaps for f in frames])
    span = int(tracks[1].max(initial=0)) + 1
    keys, couple = np.unique(candidates[1] * span + candidates[2], return_inverse=True)
    couples = np.stack(np.divmod(keys, span))  # [2, couples] each person and track that ever overlap
    lives = np.bincount(people[1])[couples[0]] + np.bincount(tracks[1])[couples[1]]
    matched = _hota_pairs(frames, couple, lives)
    same = (overlaps >= 0.5) & _identities(couples, np.bincount(couple, overlaps >= 0.5))[couple]
    return {
        "counted": scored[None],
        "people": people,  # [2, boxes] image and person
        "tracks": tracks,
        "couples": couples,
        "hota": np.stack(  # [3, matches] image, couple, and the number of thresholds passed
            [candidates[0, matched], couple[matched], np.searchsorted(ALPHAS - EPSILON, overlaps[matched], "right")]
        ),
        "identified": np.bincount(candidates[0, same], minlength=len(data)),
        "clear": _clear(frames, int(people[1].max(initial=0)) + 1),
    }


def _numbered(data: Dataset, boxes: DetectionSet, scored: Array, clip_of_image: Array, name: str) -> list[Array]:
    """For each image, its boxes' ids as numbers that no other clip uses."""
    ids, owners = boxes.flat.extras.get("track", np.full(len(boxes.flat), -1)), boxes.image_of_row
    if boxes.counts.max(initial=0) > MAX_TRACKED_BOXES:
        crowded = data.images[boxes.counts.argmax()].name
        raise InputError(f"{name}: {crowded} has more than {MAX_TRACKED_BOXES:,} boxes, the limit for tracking.")
    if (nameless := scored & (ids < 0)).any():
        raise InputError(f"{name}: a box in {data.images[owners[nameless.argmax()]].name} has no id. Give each one.")
    ranks = np.unique(ids, return_inverse=True)[1]
    places, first, counts = np.unique((owners * len(ids) + ranks)[scored], return_index=True, return_counts=True)
    if len(places) < scored.sum():
        row = np.flatnonzero(scored)[first[counts.argmax()]]
        raise InputError(f"{name}: the id {ids[row]} is given twice in {data.images[owners[row]].name}. Keep one.")
    return np.split(np.unique(clip_of_image[owners] * len(ids) + ranks, return_inverse=True)[1], boxes.offsets[1:-1])


def _scored_part(index: int, image: Image, truth: Detections, found: Detections, people: Array, ids: Array) -> _Frame:
    """MOT17's rule: a box is dropped if, matched against the truth of every class, it falls on a distractor."""
    labels, ignored = truth.labels[:, None], truth.extras["ignore"]
    overlaps = iou_matrix(truth.boxes, found.boxes) * ((labels == found.labels) | (labels == ALL_CLASSES))
    kept = np.ones(len(found), bool)
    if ignored.any():
        bystanders = np.reshape(image.bystanders, (-1, 5))
        listed = ~(ignored & np.isin(truth.extras["track"], bystanders[:, 0]))
        table = np.vstack([overlaps[listed], iou_matrix(bystanders[:, 1:], found.boxes)])
        table[table < SAME_PLACE] = 0
        rows, columns = linear_sum_assignment(-table)
        is_distractor = np.append(ignored[listed], np.zeros(len(bystanders), bool))
        kept[columns[is_distractor[rows] & (table[rows, columns] > 0)]] = False
    overlaps = overlaps[~ignored][:, kept]
    rows, columns = np.nonzero(overlaps)
    return _Frame(index, people[~ignored], ids[kept], (rows, columns), overlaps[rows, columns])


def _clear(frames: list[_Frame], people: int) -> Array:
    """[3, images] the matches, the switches of id, and the sum of the matches' IoU."""
    counts = np.zeros((3, len(frames)))
    latest, just_now = np.full((2, people), -1)
    person = np.empty(0, np.int64)
    for frame in (frame for frame in frames if len(frame.people) and len(frame.tracks)):
        ids = frame.ids()
        pairs = frame.best_pairs((CONTINUITY * (just_now[ids[0]] == ids[1]) + frame.overlaps) * _near(frame))
        just_now[person] = -1
        person, track = ids[:, pairs]
        switches = (latest[person] >= 0) & (latest[person] != track)
        counts[:, frame.image] = len(pairs), switches.sum(), frame.overlaps[pairs].sum()
        latest[person] = just_now[person] = track
    return counts


def _near(frame: _Frame) -> Array:
    return frame.overlaps >= SAME_PLACE


def _identities(couples: Array, shared_frames: Array) -> Array:
    """[couples] those of the one matching of people to tracks under which most boxes are found."""
    met = np.flatnonzero(shared_frames)
    (people, rows), (tracks, columns) = (np.unique(ids, return_inverse=True) for ids in couples[:, met])
    table = np.zeros((len(people), len(tracks)), np.float32)
    table[rows, columns] = shared_frames[met]
    partner = np.full(len(people), -1)
    chosen = linear_sum_assignment(-table)
    partner[chosen[0]] = chosen[1]
    identified = np.zeros(couples.shape[1], bool)
    identified[met] = partner[rows] == columns
    return identified


def _hota_pairs(frames: list[_Frame], couple: Array, lives: Array) -> Array:
    """Of all frames' pairs end to end, those that HOTA matches. `lives` [couples] is the boxes that the two have."""

    def soft(frame: _Frame) -> Array:
        rivals = sum(np.bincount(side, frame.overlaps)[side] for side in frame.pairs)
        return frame.overlaps / (rivals - frame.overlaps)

    together = np.bincount(couple, np.concatenate([soft(frame) for frame in frames]), len(lives))
    alignment = (together / (lives - together))[couple]
    starts = np.cumsum([0] + [len(frame.overlaps) for frame in frames])
    return np.concatenate(
        [
            start + frame.best_pairs(alignment[start:stop] * frame.overlaps)
            for frame, start, stop in zip(frames, starts, starts[1:], strict=False)
        ]
    )
