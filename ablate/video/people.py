"""From tracks to people. A track that begins about where and when another is lost is the same person."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..boxes.detections import Detections
from .tracker import Frame

# Distances are in a person's own heights.
NEAR = 0.5  # between the two tracks, where people do come and go: at the frame's edge, or at a door
REACH = 1.25  # elsewhere; it takes in a neighbour, as a crowd's tracks often break by changing places
PACE = 1.0  # more for each second unseen: a brisk walk
EDGE = 0.05  # a box this near the frame's edge is partly out of view

MEMORY = 0.5  # seconds, over which a person's velocity is averaged
OVERLAP = 2.0  # seconds for which the two tracks may both have lived
BRIEF = 1.0  # seconds from either end of a recording, within which a track is cut off by that end

# How a person came into sight, or went out of it: by the recording's start or end, over the frame's edge, or elsewhere.
Passage = Literal["cut", "edge", "hidden"]


@dataclass(eq=False, slots=True)
class Person:
    id: int  # of their first track
    came: Passage
    born: float
    seen: float
    x: float  # the point that stands for them, within the frame
    y: float
    height: float
    at_edge: bool
    speed_x: float = 0.0  # pixels per second
    speed_y: float = 0.0
    same_as: "Person | None" = None  # whom they turned out to be

    def ahead(self, seconds: float) -> tuple[float, float]:
        return self.x + self.speed_x * seconds, self.y + self.speed_y * seconds

    def move(self, now: float, x: float, y: float, height: float, at_edge: bool) -> None:
        elapsed = now - self.seen
        self.speed_x = (self.speed_x * MEMORY + x - self.x) / (MEMORY + elapsed)
        self.speed_y = (self.speed_y * MEMORY + y - self.y) / (MEMORY + elapsed)
        self.seen, self.x, self.y, self.height, self.at_edge = now, x, y, height, at_edge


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
        points = (boxes[:, :2] + boxes[:, 2:]) / 2
        if self._feet:
            points[:, 1] = boxes[:, 3]
        at_edge = np.minimum(boxes[:, :2], size - boxes[:, 2:]).min(axis=1) < EDGE * heights
        ids, people, gone = tracks.extras["track"].tolist(), self._by_track, Gone()
        rows = zip(ids, points.clip(0.5, size - 0.5).tolist(), heights.tolist(), at_edge.tolist(), strict=True)
        for track, (x, y), height, edge in rows:
            if track in people:
                people[track].move(now, x, y, height, edge)
            else:
                came: Passage = "cut" if now - self._started <= BRIEF else "edge" if edge else "hidden"
                people[track] = Person(track, came, now, now, x, y, height, edge)
        lost = sorted(people.keys() - set(ids))
        young = [track for track in ids if now - people[track].born <= OVERLAP] if lost and self._rejoin else []
        options = [(_apart(people[old], people[new], doors), old, new) for old in lost for new in young]
        for distance, old, new in sorted(options):
            if distance < math.inf and old in people and people[new].born > people[old].born and new in young:
                double, people[new] = people[new], people.pop(old)
                double.same_as = people[new]
                people[new].move(now, double.x, double.y, double.height, double.at_edge)
                people[new].speed_x, people[new].speed_y = double.speed_x, double.speed_y
                gone.append((double, "hidden"))
                young.remove(new)
        given_up = [people.pop(track) for track in lost if track in people and now - people[track].seen > self._rejoin]
        return [people[track] for track in ids], gone + [(person, self._went(person)) for person in given_up]

    def end(self) -> Gone:
        people = self._by_track.values()
        return [(person, "cut" if self._now - person.seen <= BRIEF else self._went(person)) for person in people]

    @staticmethod
    def _went(person: Person) -> Passage:
        return "edge" if person.at_edge else "hidden"


def _apart(old: Person, new: Person, doors: bool) -> float:
    """How unlike one person the two are; infinite if they are two."""
    unseen = new.seen - old.seen
    stood, walked = (
        math.dist((*old.ahead(seconds), old.height), (new.x, new.y, new.height)) / max(new.height, 1)
        for seconds in (0, unseen)
    )
    if old.at_edge or (new.came != "hidden" and new.born <= old.seen):
        return math.inf
    fits = min(stood, walked) <= NEAR if doors or new.came == "edge" else stood <= REACH + PACE * unseen
    return min(stood, walked) if fits else math.inf
