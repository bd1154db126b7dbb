"""The geometry of charts. `parts.jinja` draws them as SVG."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Self

import numpy as np
from scipy.optimize import isotonic_regression

Point = tuple[float, float]

TICKS = 5
LETTER, LINE, GAP = 8.4, 14, 9  # pixels: the width of a letter, the height of a mark, and its distance from its point
RINGS = 20  # ever farther places that a mark may take


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    ticks: tuple[float, ...]
    title: str = ""
    logarithmic: bool = False

    @classmethod
    def linear(cls, values: Iterable[float], title: str = "", min_step: float = 0.0) -> Self:
        """Covers the values, and begins and ends on a round tick."""
        listed = list(values) or [0.0]
        low, high = min(listed), max(listed)
        if high - low <= 1e-9 * max(abs(high), 1):
            low, high = low - (abs(low) / 10 or 0), high + (abs(high) / 10 or 1)
        rough = (high - low) / TICKS
        power = 10.0 ** math.floor(math.log10(rough))
        step = max(min_step, next(times * power for times in (1, 2, 5, 10) if times * power >= rough * 0.999))
        first, last = math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9)
        return cls(first * step, last * step, tuple(step * index for index in range(first, last + 1)), title)

    @classmethod
    def log(cls, values: Iterable[float], title: str = "") -> Self:
        """For positive values that differ."""
        listed = list(values)
        powers = range(math.floor(math.log10(min(listed))), math.ceil(math.log10(max(listed))) + 1)
        marks = [times * 10.0**power for power in powers for times in ((1, 2, 5) if len(powers) < 5 else (1,))]
        low = max(mark for mark in marks if mark <= min(listed) * 1.000001)
        high = min(mark for mark in marks if mark >= max(listed) * 0.999999)
        return cls(low, high, tuple(mark for mark in marks if low <= mark <= high), title, logarithmic=True)

    def at(self, value: float) -> float:
        """From 0 at the low end to 1 at the high end."""
        value = min(max(value, self.low), self.high)
        if self.logarithmic:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def percent(self, value: float) -> str:
        return f"{100 * self.at(value):.2f}%"


@dataclass(frozen=True)
class Series:
    points: Sequence[Point]  # one point is drawn as a dot, more as a line
    style: str  # classes of the style sheet
    title: str  # shown under the pointer
    mark: str = ""  # written beside the last point

    @property
    def mark_width(self) -> float:
        return LETTER * len(self.mark)


@dataclass(frozen=True)
class Mark:
    series: Series
    centre: Point
    leader: tuple[Point, Point] | None = None  # a line from the point, where the mark is not right beside it

    def covers(self, point: Point, width: float, height: float) -> bool:
        """Whether it touches a box of that size around the point."""
        across, down = abs(point[0] - self.centre[0]), abs(point[1] - self.centre[1])
        return across < (self.series.mark_width + width) / 2 and down < (LINE + height) / 2


@dataclass(frozen=True)
class Plot:
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]  # later ones lie on top
    width: int = 500
    height: int = 320
    right: float = 34
    in_margin: bool = False  # the marks are written in a column on the right

    left, top, bottom = 58, 24, 46  # the other margins

    def place(self, point: Point) -> Point:
        across, up = self.width - self.left - self.right, self.height - self.top - self.bottom
        return round(self.left + across * self.x.at(point[0]), 1), round(self.top + up * (1 - self.y.at(point[1])), 1)

    def path(self, points: Iterable[Point]) -> str:
        return " ".join(f"{x},{y}" for x, y in map(self.place, points))

    def marks(self) -> list[Mark]:
        """Each takes the nearest place where it hides no dot and no earlier mark. With none, it is left out."""
        marked = [series for series in reversed(self.series) if series.mark]
        if self.in_margin:
            return self._column(marked)
        dots = [self.place(series.points[0]) for series in self.series if len(series.points) == 1]
        placed: list[Mark] = []

        def is_free(mark: Mark) -> bool:
            (x, y), half = mark.centre, mark.series.mark_width / 2
            inside = self.left <= x - half and x + half <= self.width and LINE / 2 <= y <= self.height - self.bottom
            on_mark = any(mark.covers(other.centre, other.series.mark_width + LETTER, LINE) for other in placed)
            return inside and not on_mark and not any(mark.covers(dot, GAP, GAP) for dot in dots)

        for series in marked:
            placed += islice(filter(is_free, self._places(series)), 1)
        return placed

    def _places(self, series: Series) -> Iterator[Mark]:
        x, y = self.place(series.points[-1])
        for ring in range(RINGS):
            for across, down in ((0, -1), (1, 0), (-1, 0), (0, 1), (1, -1), (-1, -1), (1, 1), (-1, 1)):
                distance = (GAP + ring * LINE) / math.hypot(across, down)
                edge = x + across * distance, y + down * distance
                centre = round(edge[0] + across * series.mark_width / 2, 1), round(edge[1] + down * LINE / 2, 1)
                yield Mark(series, centre, ((x, y), edge) if ring else None)

    def _column(self, marked: list[Series]) -> list[Mark]:
        """In the order of the lines' ends, and as near to them as leaves each mark its own row."""
        marked = sorted(marked, key=lambda series: -series.points[-1][1])
        ends, left = [self.place(series.points[-1]) for series in marked], self.width - self.right + 2 * GAP
        rows = LINE * np.arange(len(ends))
        tops = isotonic_regression(np.array(ends)[:, 1] - rows).x
        ys = np.maximum(np.minimum(tops, self.height - self.bottom - rows[-1]), LINE / 2) + rows
        return [
            Mark(series, (left + series.mark_width / 2, y), (end, (left - 3, y)))
            for series, end, y in zip(marked, ends, ys.round(1).tolist(), strict=True)
        ]


def extent(series: Iterable[Series], axis: int) -> list[float]:
    return [point[axis] for each in series for point in each.points]
