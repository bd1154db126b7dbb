"""Intervals that cover both seed noise and the sampling of images. docs/statistics.md gives the method."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..boxes.detections import Array

DRAWS = 1024  # the scorer takes draws 32 at a time
FEWER_DRAWS = 256  # these still give a standard error to within 5%
MANY_IMAGES = 1000
ALPHA = 0.05


def group_draws(group_ids: Array, draws: int | None = None) -> Array:
    """[draws, images] how often each bootstrap draw holds each image. Whole groups are drawn, the same every time."""
    draws = draws or (DRAWS if len(group_ids) <= MANY_IMAGES else FEWER_DRAWS)
    groups = int(group_ids.max()) + 1
    counts = np.random.default_rng(0).multinomial(groups, np.full(groups, 1 / groups), draws)
    return np.ascontiguousarray(counts.astype(np.int32)[:, group_ids])


def whole_and_draws(group_ids: Array) -> Array:
    """[draws, images] the images as they are in the first row, and bootstrap draws in the others."""
    return np.vstack([np.ones(len(group_ids), np.int32), group_draws(group_ids)[1:]])


@dataclass(frozen=True)
class Noise:
    """The variance that one source adds to an estimate, and the degrees of freedom behind it."""

    variance: float = 0.0
    freedom: float = 0.0  # 0: it could not be estimated

    @classmethod
    def of_draws(cls, draws: Array, group_ids: Array) -> "Noise":
        """From an estimate's bootstrap draws, which are NaN where a draw left it undefined."""
        groups = int(group_ids.max()) + 1
        defined = draws[np.isfinite(draws)]
        if groups < 2 or len(defined) < 2:
            return cls()
        return cls(float(defined.var(ddof=1)) * groups / (groups - 1), groups - 1)  # the bootstrap shrinks by as much

    def margin(self, alpha: float) -> float:
        from scipy.special import stdtrit  # slow to import

        return -float(stdtrit(self.freedom, alpha / 2)) * math.sqrt(self.variance) if self.freedom else 0.0


@dataclass(frozen=True)
class Estimate:
    value: float
    images: Noise
    seeds: Noise = Noise()

    def margin(self, alpha: float = ALPHA) -> float:
        return math.hypot(self.images.margin(alpha), self.seeds.margin(alpha))

    @property
    def low(self) -> float:
        return self.value - self.margin()

    @property
    def high(self) -> float:
        return self.value + self.margin()

    def as_json(self) -> dict[str, float]:
        return {"delta": self.value, "low": self.low, "high": self.high}

    @property
    def p_value(self) -> float:
        """The level at which the interval just touches 0; 1 where the images give no interval."""
        if self.value == 0 or not self.images.freedom:
            return 1.0
        low, high = -30.0, 0.0  # of ln(alpha); the margin falls as alpha grows
        for _ in range(40):
            middle = (low + high) / 2
            low, high = (middle, high) if self.margin(math.exp(middle)) > abs(self.value) else (low, middle)
        return math.exp(high)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the chance of any false claim among them all stays at the nominal level."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()
