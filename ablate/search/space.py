"""The points of a search space, and the settings that each stands for."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ..study.factors import Factor
from ..study.settings import Setting, Settings

Point = dict[str, Any]  # a level's name, or a number in its range, for each factor that applies

INFERENCE_POINTS = 16  # tried on every finished training


def applies(factor: Factor, point: Point) -> bool:
    return all(name in point and point[name] in levels for name, levels in factor.when.items())


def build_point(factors: Sequence[Factor], choose: Callable[[Factor], Any], given: Point | None = None) -> Point:
    point = dict(given or {})
    for factor in factors:
        if applies(factor, point):
            point[factor.name] = choose(factor)
    return point


def contains(factors: Sequence[Factor], point: Point) -> bool:
    def inside(factor: Factor, value: Any) -> bool:
        if factor.span is None:
            return value in [level.name for level in factor.levels]
        return isinstance(value, int | float) and factor.span.low <= value <= factor.span.high

    wanted = [factor for factor in factors if applies(factor, point)]
    return {factor.name for factor in wanted} == set(point) and all(inside(f, point[f.name]) for f in wanted)


def settings_at(factors: Sequence[Factor], point: Point) -> Settings:
    settings: Settings = {}
    for factor in (factor for factor in factors if factor.name in point):
        value = point[factor.name]
        if factor.span:
            settings[factor.span.key or factor.name] = Setting(value, factor.place)
        else:
            settings |= next(level.settings for level in factor.levels if level.name == value)
    return settings


def tidy(factor: Factor, value: float) -> float:
    """Three digits, so that a level can be read and typed."""
    assert factor.span
    return value if isinstance(value, int) else min(max(float(f"{value:.3g}"), factor.span.low), factor.span.high)


def value_at(factor: Factor, share: float) -> Any:
    """The level, or the number, at `share` in [0, 1) of the way along a factor."""
    span = factor.span
    if span is None or (span.grid and not span.log):
        values = _values(factor)
        return values[int(share * len(values))]
    value = span.low * (span.high / span.low) ** share if span.log else span.low + share * (span.high - span.low)
    return round(value) if span.is_whole else tidy(factor, value)


def size(factors: Sequence[Factor]) -> float:
    """At least the number of points."""
    return math.prod(math.inf if factor.span and not factor.span.grid else len(_values(factor)) for factor in factors)


def every_point(factors: Sequence[Factor], given: Point) -> Iterator[Point]:
    """Of a finite space."""
    if not factors:
        yield given
    elif not applies(factors[0], given):
        yield from every_point(factors[1:], given)
    else:
        for value in _values(factors[0]):
            yield from every_point(factors[1:], given | {factors[0].name: value})


def inference_points(factors: Sequence[Factor], given: Point) -> list[Point]:
    """All of them where they are few; else a Latin hypercube, the same for every training."""
    if size(factors) <= INFERENCE_POINTS:
        return list(every_point(factors, given))
    random = np.random.default_rng(0)
    shares = {factor.name: (random.permutation(INFERENCE_POINTS) + 0.5) / INFERENCE_POINTS for factor in factors}

    def point_at(row: int) -> Point:
        return build_point(factors, lambda factor: value_at(factor, float(shares[factor.name][row])), given)

    points = [point_at(row) for row in range(INFERENCE_POINTS)]
    return [point for row, point in enumerate(points) if point not in points[:row]]


def _values(factor: Factor) -> Sequence[Any]:
    span = factor.span
    if span is None:
        return [level.name for level in factor.levels]
    assert span.grid
    if span.is_whole:
        return range(int(span.low), int(span.high) + 1, int(span.grid))
    return [
        tidy(factor, span.low + index * span.grid)
        for index in range(int((span.high - span.low) / span.grid + 1e-9) + 1)
    ]
