"""Who enters and leaves a zone, and who crosses a line. A change counts only once it has settled."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np

from ..boxes.detections import Array
from .people import PACE, Gone, Passage, Person

MARGIN = 0.1  # in a person's heights: nearer than this to a border, they may be standing on it
LEAP = 1.25  # in their heights: a longer step, beyond what walking explains, is a change of person
LINE_SETTLE = 0.3  # seconds
LAST_STEPS = 1.0  # seconds for which someone who is lost is taken to have walked on

Limit = Literal["seen", "cut", "hidden"]  # how a visit began or ended: in sight, or as a `Passage`


@dataclass(frozen=True, slots=True)
class Visit:
    person: int
    start: float
    end: float
    began: Limit
    ended: Limit


@dataclass(slots=True)
class _Stay:
    inside: bool = False  # as settled
    start: float = 0.0
    walked_in: bool = True  # otherwise they were inside when first seen
    turned: float | None = None  # since when they have been on the other side
    clear: bool = False  # whether they got past the margin in that time

    def visit(self, person: Person, end: float, ended: Limit) -> Visit:
        return Visit(person.id, self.start, end, "seen" if self.walked_in else _limit(person.came), ended)


class ZoneWatch:
    def __init__(self, polygon: Array, settle: float) -> None:
        self._polygon, self._settle = polygon.astype(np.float32), settle
        self._stays: dict[Person, _Stay] = {}

    def update(self, present: list[Person], now: float) -> tuple[int, list[Visit]]:
        """How many are inside, and the visits that have now ended. Their times are those of the first step across."""
        count, ended = 0, []
        for person in present:
            depth = cv2.pointPolygonTest(self._polygon, person.place[:2], True)
            clear = depth < -MARGIN * person.place.height
            inside = depth >= 0
            count += inside
            if (stay := self._stays.get(person)) is None:
                stay = self._stays[person] = _Stay(walked_in=not inside)
            if inside == stay.inside:
                stay.turned, stay.clear = None, False
                stay.walked_in |= clear
                continue
            stay.turned = now if stay.turned is None else stay.turned
            stay.clear |= inside or clear
            if stay.clear and now - stay.turned >= self._settle:
                if inside:
                    stay.start = stay.turned
                else:
                    ended.append(stay.visit(person, stay.turned, "seen"))
                    stay.walked_in = True
                stay.inside, stay.turned, stay.clear = inside, None, False
        return count, ended

    def longest_stay(self) -> float:
        return max((person.seen - stay.start for person, stay in self._stays.items() if stay.inside), default=0.0)

    def release(self, gone: Gone) -> Iterator[Visit]:
        """Someone who was last seen outside has left, settled or not; and so has one who was about to."""
        for person, passage in gone:
            if (stay := self._stays.pop(person, None)) is None or person.same_as:
                continue
            if stay.inside and stay.turned is not None and (stay.clear or passage != "cut"):
                yield stay.visit(person, stay.turned, "seen")
            elif stay.inside:
                depth = cv2.pointPolygonTest(self._polygon, person.ahead(LAST_STEPS), True)
                leaving = passage == "hidden" and depth < -MARGIN * person.place.height
                yield stay.visit(person, person.seen, "seen" if leaving else _limit(passage))


def _limit(passage: Passage) -> Limit:
    """To pass the frame's edge is to pass the zone's."""
    return "seen" if passage == "edge" else passage


@dataclass(frozen=True, slots=True)
class Crossing:
    person: int
    seconds: float
    direction: Literal["forward", "backward"]


@dataclass(slots=True)
class _Side:
    offset: float  # in the last frame: pixels to the line's right, and the share of the way along it
    along: float
    seen: float
    settled: int = 0  # 1 right, -1 left; 0 until they have been clear of the line
    crossed: float | None = None  # when they last stepped over it; None if they went around an end, or leapt
    clear_since: float | None = None  # on the other side
    has_crossed: bool = False


class LineWatch:
    """`forward` is from the left to the right of someone who looks from its first end to its second."""

    def __init__(self, ends: Array) -> None:
        (self._x, self._y), (self._dx, self._dy) = ends[0].tolist(), (ends[1] - ends[0]).tolist()
        self._length = math.hypot(self._dx, self._dy)
        self._sides: dict[Person, _Side] = {}

    def update(self, present: list[Person], now: float) -> Iterator[Crossing]:
        for person in present:
            x, y = person.place.x - self._x, person.place.y - self._y
            offset, along = (
                (self._dx * y - self._dy * x) / self._length,
                (self._dx * x + self._dy * y) / self._length**2,
            )
            if (side := self._sides.get(person)) is None:
                side = self._sides[person] = _Side(
                    offset, along, now, (1 if offset > 0 else -1) * (person.came == "edge")
                )
            if (offset > 0) != (side.offset > 0):
                where = side.along + (along - side.along) * side.offset / (side.offset - offset)
                step = math.hypot(offset - side.offset, (along - side.along) * self._length)
                walked = step <= (LEAP + PACE * (now - side.seen)) * person.place.height
                side.crossed = now if walked and 0 <= where <= 1 else None
            side.offset, side.along, side.seen = offset, along, now
            sign = (offset > MARGIN * person.place.height) - (offset < -MARGIN * person.place.height)
            side.settled = side.settled or sign
            if sign in (0, side.settled):
                side.clear_since = None
            elif side.clear_since is None:
                side.clear_since = now
            elif now - side.clear_since >= LINE_SETTLE:
                yield from _turn(person, side)

    def release(self, gone: Gone) -> Iterator[Crossing]:
        """Someone who was last seen clear of the line has crossed it, settled or not.

        So has someone who left the frame on its other side, as a line near the edge leaves no room to get clear.
        """
        for person, passage in gone:
            if (side := self._sides.pop(person, None)) is None:
                continue
            if person.same_as:
                self._sides |= {person.same_as: side} if side.has_crossed else {}  # or it would count again
            elif side.clear_since is not None or (passage == "edge" and side.settled * side.offset < 0):
                yield from _turn(person, side)


def _turn(person: Person, side: _Side) -> Iterator[Crossing]:
    side.settled, side.clear_since, side.has_crossed = -side.settled, None, True
    if side.crossed is not None:
        yield Crossing(person.id, side.crossed, "forward" if side.settled > 0 else "backward")
