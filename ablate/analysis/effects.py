"""Effects with their verdicts. docs/statistics.md gives the method."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ..study.designs import Arm, Block, Design, Term
from .contrasts import Observations
from .intervals import ALPHA, Estimate, Noise, holm

Verdict = Literal["better", "worse", "unclear", "dead"]

_MULTIPLES = (1.5, 2, 3, 4, 6, 10, 20)


@dataclass(frozen=True)
class Effect:
    term: Term
    verdict: Verdict
    estimate: Estimate | None = None  # None where the trials needed were lost
    p_value: float | None = None  # adjusted for the number of comparisons
    advice: str = ""
    train_seconds: float | None = None
    latency_ms: float | None = None


@dataclass(frozen=True)
class Judge:
    design: Design
    observations: Observations
    seeds: int
    higher_is_better: bool = True
    lost: Sequence[Arm] = ()  # the arm of each trial that failed, diverged or collapsed
    inert: Collection[Term] = ()

    def effects(self) -> list[Effect]:
        """Main effects, then interactions. Each of the two is one family of comparisons."""
        terms = self.design.terms()
        mains = self._family([term for term in terms if len(term) == 1])
        dead = {effect.term[0] for effect in mains if effect.verdict == "dead"}
        return mains + self._family([term for term in terms if len(term) > 1 and dead.isdisjoint(term)])

    def _family(self, terms: list[Term]) -> list[Effect]:
        measured = [self._measure(term) for term in terms]
        tested = {each.term: each.estimate.p_value for each in measured if each.estimate and each.verdict != "dead"}
        adjusted = dict(zip(tested, holm(list(tested.values())), strict=True))
        return [
            self._judge(each, adjusted[each.term], len(tested)) if each.term in tested else each for each in measured
        ]

    def _measure(self, term: Term) -> Effect:
        observations = self.observations
        blocks = self.design.blocks(term, observations.by_arm.keys())
        if term in self.inert or (blocks and all(map(observations.identical, blocks))):
            return Effect(term, "dead", Estimate(0.0, Noise()), advice="It changed nothing in the detections.")
        coefficients = _mean_of(blocks)
        estimate = observations.estimate(coefficients) if blocks else None
        if estimate is None:
            return Effect(term, "unclear", advice="The trials that would measure it did not succeed.")
        seconds, latency = (observations.cost(coefficients, field) for field in ("train_seconds", "latency_ms"))
        return Effect(term, "unclear", estimate, train_seconds=seconds, latency_ms=latency)

    def _judge(self, effect: Effect, p_value: float, comparisons: int) -> Effect:
        estimate = effect.estimate
        assert estimate is not None
        if not estimate.images.freedom:
            return replace(effect, advice="All validation images are in one group. Label other scenes.")
        if not estimate.seeds.freedom and any(self.design.trains[factor] for factor, _ in effect.term):
            return replace(effect, advice="Seed noise is unknown, and not in the interval. Run 3 seeds.")
        effect = replace(effect, p_value=p_value)
        if p_value >= ALPHA:
            return replace(effect, advice=self._what_would_settle(estimate, ALPHA / comparisons))
        if (
            math.copysign(1, estimate.value) * (estimate.value + self._shift_by_losses(effect.term))
            <= estimate.margin()
        ):
            return replace(effect, advice="The side that scores better also lost trials. Find out why first.")
        return replace(effect, verdict="better" if (estimate.value > 0) == self.higher_is_better else "worse")

    def _shift_by_losses(self, term: Term) -> float:
        """How far the effect would move if each lost trial counted as useless, and not as its arm's other seeds."""
        if not self.lost:
            return 0.0
        values = [each.value for seeds in self.observations.by_arm.values() for each in seeds.values()]
        fall = -max(values) if self.higher_is_better else max(1, 2 * max(values)) - min(values)
        planned = _mean_of(self.design.blocks(term, dict.fromkeys(self.design.arms())))
        return fall * sum(planned.get(arm, 0) for arm in self.lost) / self.seeds

    def _what_would_settle(self, estimate: Estimate, alpha: float) -> str:
        """The least further work after which an effect of the size seen would be told from zero."""

        def settles(seeds: float, images: float) -> bool:
            by_seed, by_image = estimate.seeds, estimate.images
            more_freedom = (seeds * self.seeds - 1) / max(self.seeds - 1, 1)
            then = Estimate(
                estimate.value,
                Noise(by_image.variance / images, by_image.freedom * images),
                Noise(by_seed.variance / seeds, by_seed.freedom * more_freedom),
            )
            return then.margin(alpha) < abs(estimate.value)

        images_now = len(self.observations.group_ids)
        for times in _MULTIPLES:
            seeds, images = (
                f"{round(times * self.seeds + 0.01)} seeds",
                f"{float(f'{times * images_now:.2g}'):,.0f} validation images",
            )
            for more, wording in (((times, 1), seeds), ((1, times), images), ((times, times), f"{seeds} and {images}")):
                if settles(*more):
                    return f"About {wording} would settle it."
        return f"Too small to settle with {_MULTIPLES[-1]} times the seeds and images."


def _mean_of(blocks: list[Block]) -> Block:
    coefficients: Block = defaultdict(float)
    for block in blocks:
        for arm, coefficient in block.items():
            coefficients[arm] += coefficient / len(blocks)
    return coefficients
