"""One weighted difference between arms, with its seed noise and its image noise."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..boxes.detections import Array
from ..study.designs import Arm, Block
from .intervals import ALPHA, Estimate, Noise


@dataclass(frozen=True)
class Observation:
    """One successful trial."""

    arm: Arm
    seed: int
    training: str  # the same for arms that share their trainings, seed by seed
    value: float
    draws: Array  # [draws] the value on each bootstrap draw of the images
    fingerprint: str  # of its detections
    train_seconds: float | None = None
    latency_ms: float | None = None


class Observations:
    def __init__(self, observations: Iterable[Observation], group_ids: Array) -> None:
        self.group_ids = group_ids
        self.by_arm: dict[Arm, dict[int, Observation]] = defaultdict(dict)
        by_training: dict[str, list[dict[int, Observation]]] = defaultdict(list)
        for observation in observations:
            self.by_arm[observation.arm][observation.seed] = observation
        for seeds in self.by_arm.values():
            by_training[next(iter(seeds.values())).training].append(seeds)
        # Across distinct trainings only: arms that share one would count the same noise many times.
        levels = [
            np.mean([[arm[seed].value for seed in _shared(arms)] for arm in arms], 0) for arms in by_training.values()
        ]
        # A method that draws nothing at random says nothing of the others' noise.
        levels = [values for values in levels if len(set(values)) > 1] or levels
        freedom = sum(max(len(values) - 1, 0) for values in levels)
        squares = sum(len(values) * values.var() for values in levels if len(values))
        self.pooled = Noise(squares / freedom, freedom) if freedom else Noise()

    def estimate(self, coefficients: Block) -> Estimate | None:
        """None if some training has no seed for which all its arms succeeded."""
        by_training: dict[str, list[Arm]] = defaultdict(list)
        for arm in coefficients:
            by_training[next(iter(self.by_arm[arm].values())).training].append(arm)
        value, exposure = 0.0, 0.0
        draws: Array | float = 0.0
        own: list[Noise] = []
        for arms in by_training.values():
            seeds = _shared([self.by_arm[arm] for arm in arms])
            if not seeds:
                return None
            # Within a training the arms are paired by seed, so an inference-only effect sheds the training's noise.
            by_seed = np.array(
                [sum(coefficients[arm] * self.by_arm[arm][seed].value for arm in arms) for seed in seeds]
            )
            value += by_seed.mean()
            draws = draws + sum(coefficients[a] * self.by_arm[a][s].draws for a in arms for s in seeds) / len(seeds)
            exposure += sum(coefficients[arm] for arm in arms) ** 2 / len(seeds)
            if len(seeds) > 1:
                own.append(Noise(by_seed.var(ddof=1) / len(seeds), len(seeds) - 1))
        return Estimate(
            float(value), Noise.of_draws(np.asarray(draws), self.group_ids), self._seed_noise(own, exposure)
        )

    def _seed_noise(self, parts: list[Noise], exposure: float) -> Noise:
        """The whole study's pooled noise, unless the trainings compared are plainly noisier than the rest."""
        from scipy.special import chdtri  # slow to import

        variance, spread = sum(part.variance for part in parts), sum(part.variance**2 / part.freedom for part in parts)
        freedom = sum(part.freedom for part in parts)
        pooled = exposure * self.pooled.variance
        if exposure < 1e-12:  # inference only: each training's own level cancels
            return Noise(float(variance), freedom)
        if spread and variance > pooled * chdtri(freedom, ALPHA) / freedom:
            return Noise(float(variance), float(variance**2 / spread))  # Satterthwaite's degrees of freedom
        return Noise(float(max(pooled, variance)), self.pooled.freedom)

    def cost(self, coefficients: Block, field: str) -> float | None:
        """The same difference in `train_seconds` or `latency_ms`; None where some arm lacks it."""
        total = 0.0
        for arm, coefficient in coefficients.items():
            known = [cost for each in self.by_arm[arm].values() if (cost := getattr(each, field)) is not None]
            if not known:
                return None
            total += coefficient * float(np.mean(known))
        return total

    def identical(self, block: Block) -> bool:
        """Whether the block's arms gave the very same detections, seed by seed."""
        arms = [self.by_arm[arm] for arm in block]
        seeds = _shared(arms)
        return bool(seeds) and all(len({arm[seed].fingerprint for arm in arms}) == 1 for seed in seeds)


def _shared(arms: list[dict[int, Observation]]) -> list[int]:
    return [seed for seed in arms[0] if all(seed in arm for arm in arms)]
