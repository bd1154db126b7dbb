"""From tracks to people. A track that begins about where and when another is lost is the same person."""

import math
from dataclasses import dataclass
from itertools import compress
from typing import Literal, NamedTuple

import numpy as np

from ..boxes.detections import Detections
from .tracker import Frame

# Distances are in a person's own heights.
NEAR = 0.5  # between the two tracks, where people do come and go: at the frame's edge, or at a door
REACH = 2.5  # elsewhere; it takes in the neighbours, as a crowd's tracks often break by changing places
PACE = 1.0  # more for each second unseen: a brisk walk
WALKING = 0.5  # in a second
EDGE = 0.05  # a box this near the frame's edge is partly out of view
STRIDE = 0.12  # in a second, across that edge: slower than this, they stand there and do not pass it

MEMORY = 0.5  # seconds, over which a person's velocity is averaged
OVERLAP = 3.0  # seconds for which the two tracks may both have lived
BRIEF = 1.0  # seconds from either end of a recording, within which a track is cut off by that end

# How a person came into sight, or went out of it: by the recording's start or end, over the frame's edge, or elsewhere.
Passage = Literal["cut", "edge", "hidden"]


class Place(NamedTuple):
    x: float  # the point that stands for a person, within the frame
    y: float
    height: float
    centre_x: float
    centre_y: float
    edges: list[bool]  # whether the box is at the frame's left, top, right and bottom

    def passes_edge(self, step_x: float, step_y: float) -> bool:
        outwards = compress((-step_x, -step_y, step_x, step_y), self.edges)
        return max(outwards, default=0) > STRIDE * self.height


@dataclass(eq=False, slots=True)
class Person:
    id: int  # of their first track
    came: Passage
    born: float
    seen: float
    place: Place
    first: Place | None  # until it is clear whether they came over an edge
    speed_x: float = 0.0  # of the box's centre, in pixels per second
    speed_y: float = 0.0
    same_as: "Person | None" = None  # whom they turned out to be

    def ahead(self, seconds: float) -> tuple[float, float]:
        return self.place.x + self.speed_x * seconds, self.place.y + self.speed_y * seconds

    @property
    def went(self) -> Passage:
        return "edge" if self.place.passes_edge(self.speed_x, self.speed_y) else "hidden"

    def move(self, now: float, place: Place) -> None:
        elapsed = now - self.seen
        self.speed_x = (self.speed_x * MEMORY + place.centre_x - self.place.centre_x) / (MEMORY + elapsed)
        self.speed_y = (self.speed_y * MEMORY + place.centre_y - self.place.centre_y) / (MEMORY + elapsed)
        self.seen, self.place = now, place
        if (first := self.first) and now - self.born >= 1:
            walked_in = first.passes_edge(first.centre_x - place.centre_x, first.centre_y - place.centre_y)
            self.came, self.first = "edge" if walked_in else "hidden", None


Gone = list[tuple[Person, Passage]]


class People:
    """Of one recording without gaps."""

    def __init__(self, feet: bool, rejoin: float) -> None:
        self._feet, self._rejoin = feet, rejoin
        self._by_track: dict[int, Person] = {}
        self._started = self._now = math.nan

    def update(self, frame: Frame, tracks: Detections, *, doors: bool) -> tuple[list[Person], Gone]:
        """Those in this frame, and those who are now given up. With `doors`, people may come and go anywhere."""
        self._now = now = frame.seconds
        self._started = now if math.isnan(self._started) else self._started
        boxes, size = tracks.boxes.astype(float), np.array(frame.size)
        heights = boxes[:, 3] - boxes[:, 1]
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        points = np.column_stack([centres[:, 0], boxes[:, 3]]) if self._feet else centres
        edges = np.hstack([boxes[:, :2], size - boxes[:, 2:]]) < EDGE * heights[:, None]
        ids, people, gone = tracks.extras["track"].tolist(), self._by_track, Gone()
        columns = *points.clip(0.5, size - 0.5).T, heights, *centres.T, edges
        for track, place in zip(ids, map(Place, *(column.tolist() for column in columns)), strict=True):
            if track in people:
                people[track].move(now, place)
            else:
                came: Passage = "cut" if now - self._started <= BRIEF else "edge" if any(place.edges) else "hidden"
                people[track] = Person(track, came, now, now, place, place if came == "edge" else None)
        lost = sorted(people.keys() - set(ids))
        young = [track for track in ids if now - people[track].born <= OVERLAP] if lost and self._rejoin else []
        options = [(_apart(people[old], people[new], doors), old, new) for old in lost for new in young]
        for distance, old, new in sorted(options):
            if distance < math.inf and old in people and people[new].born > people[old].born and new in young:
                double, people[new] = people[new], people.pop(old)
                double.same_as = people[new]
                people[new].move(now, double.place)
                people[new].speed_x, people[new].speed_y = double.speed_x, double.speed_y
                gone.append((double, "hidden"))
                young.remove(new)
        given_up = [people.pop(track) for track in lost if track in people and now - people[track].seen > self._rejoin]
        return [people[track] for track in ids], gone + [(person, person.went) for person in given_up]

    def end(self) -> Gone:
        people = self._by_track.values()
        return [(person, "cut" if self._now - person.seen <= BRIEF else person.went) for person in people]


def _apart(old: Person, new: Person, doors: bool) -> float:
    """How unlike one person the two are; infinite if they are two."""
    unseen = new.seen - old.seen
    stood, walked = (
        math.dist((*old.ahead(seconds), old.place.height), new.place[:3]) / max(new.place.height, 1)
        for seconds in (0, unseen)
    )
    if old.went == "edge" or (new.came != "hidden" and new.born <= old.seen):
        return math.inf
    if math.hypot(old.speed_x, old.speed_y) > WALKING * old.place.height and walked > stood > NEAR:
        return math.inf  # someone who was walking away did not turn up behind
    fits = min(stood, walked) <= NEAR if doors or new.came == "edge" else stood <= REACH + PACE * unseen
    return min(stood, walked) if fits else math.inf
