"""The geometry of charts. `parts.jinja` draws them as SVG."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

Point = tuple[float, float]

TICKS = 5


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


@dataclass(frozen=True)
class Plot:
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]  # later ones lie on top
    width: int = 500
    height: int = 320

    left, top, right, bottom = 58, 24, 34, 46  # margins

    def place(self, point: Point) -> Point:
        across, up = self.width - self.left - self.right, self.height - self.top - self.bottom
        return round(self.left + across * self.x.at(point[0]), 1), round(self.top + up * (1 - self.y.at(point[1])), 1)

    def path(self, points: Iterable[Point]) -> str:
        return " ".join(f"{x},{y}" for x, y in map(self.place, points))

    def marks(self) -> list[tuple[Series, Point]]:
        """Where each mark is written: beside its point, on a side that no earlier mark has taken."""
        placed: list[tuple[Series, Point]] = []
        for series in (series for series in reversed(self.series) if series.mark):
            x, y = self.place(series.points[-1])
            for spot in ((x, y - 10), (x - 23, y + 4), (x + 23, y + 4), (x, y + 19)):
                if all(abs(spot[0] - other[0]) > 32 or abs(spot[1] - other[1]) > 12 for _, other in placed):
                    placed.append((series, spot))
                    break
        return placed


def extent(series: Iterable[Series], axis: int) -> list[float]:
    return [point[axis] for each in series for point in each.points]
