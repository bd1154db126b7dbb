"""From tracks to people. A track that begins near where one was just lost is the same person."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from ..boxes.detections import Detections
from .tracker import Frame

REACH = 0.5  # how far a person may move unseen, in their own heights
EDGE = 0.05  # a box this near the frame's edge, in its own heights, is partly out of view
BRIEF = 1.0  # seconds from either end of a recording, within which a track is cut off by that end

# How a person came into sight, or went out of it.
Passage = Literal["cut", "edge", "hidden"]  # by the recording's start or end; over the frame's edge; anywhere else


@dataclass(eq=False, slots=True)
class Person:
    id: int  # of their first track
    came: Passage
    x: float = 0.0  # the point that stands for them, within the frame
    y: float = 0.0
    height: float = 0.0
    seen: float = 0.0
    at_edge: bool = False


class People:
    """Of one recording without gaps."""

    def __init__(self, feet: bool, rejoin: float) -> None:
        self._feet, self._rejoin = feet, rejoin
        self._by_track: dict[int, Person] = {}
        self._started = self._now = math.nan

    def update(self, frame: Frame, tracks: Detections) -> tuple[list[Person], list[tuple[Person, Passage]]]:
        """Those in this frame, and those who are now given up."""
        self._now = now = frame.seconds
        self._started = now if math.isnan(self._started) else self._started
        boxes, size = tracks.boxes.astype(float), np.array(frame.size)
        heights = boxes[:, 3] - boxes[:, 1]
        points = (boxes[:, :2] + boxes[:, 2:]) / 2
        if self._feet:
            points[:, 1] = boxes[:, 3]
        at_edge = np.minimum(boxes[:, :2], size - boxes[:, 2:]).min(axis=1) < EDGE * heights
        ids = tracks.extras["track"].tolist()
        lost = {track: self._by_track[track] for track in self._by_track.keys() - set(ids)}
        present = []
        rows = zip(ids, np.clip(points, 0.5, size - 0.5).tolist(), heights.tolist(), at_edge.tolist(), strict=True)
        for track, (x, y), height, edge in rows:
            if (person := self._by_track.get(track)) is None:
                came: Passage = "cut" if now - self._started <= BRIEF else "edge" if edge else "hidden"
                person = self._by_track[track] = self._rejoined(lost, x, y, height) or Person(track, came)
            person.x, person.y, person.height, person.seen, person.at_edge = x, y, height, now, edge
            present.append(person)
        gone = [self._by_track.pop(track) for track in sorted(lost) if now - lost[track].seen > self._rejoin]
        return present, [(person, "edge" if person.at_edge else "hidden") for person in gone]

    def end(self) -> list[tuple[Person, Passage]]:
        return [
            (person, "cut" if self._now - person.seen <= BRIEF else "edge" if person.at_edge else "hidden")
            for person in self._by_track.values()
        ]

    def _rejoined(self, lost: dict[int, Person], x: float, y: float, height: float) -> Person | None:
        def distance(track: int) -> float:
            person = lost[track]
            apart = math.hypot(person.x - x, person.y - y, person.height - height) / max(height, 1.0)
            return math.inf if person.at_edge else apart  # they have left, and this is somebody who comes

        nearest = min(lost, key=distance, default=None)
        if nearest is None or distance(nearest) > REACH:
            return None
        del self._by_track[nearest]
        return lost.pop(nearest)
