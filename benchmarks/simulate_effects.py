"""Checks the statistics against known effects: simulated detections go through the real matcher and analysis.

    python benchmarks/simulate_effects.py [--repeats 200]

Exits 1 if a row misses a target: coverage of 93%, power of 80% at five standard errors, 7% of false claims.
"""

import argparse
import sys
from dataclasses import dataclass
from itertools import product

import numpy as np

from ablate.analysis.contrasts import Observation, Observations
from ablate.analysis.effects import Effect, Judge
from ablate.analysis.intervals import group_draws
from ablate.boxes.detections import Array, Detections, DetectionSet
from ablate.data.dataset import Category, Dataset, Image
from ablate.metrics.matches import Matches, match
from ablate.study.designs import Arm, Design, Ladder

SEEDS = 3
SAMPLINGS = [(50, 1), (50, 5), (500, 1), (500, 25)]  # images, and images per group
SEED_NOISES = {"small": 0.005, "large": 0.1}  # in log box error
POPULATION = 5000  # images in each of the samples from which the true effect is averaged


@dataclass(frozen=True)
class World:
    images: int
    group_size: int
    seed_noise: float

    def study(self, design: Design, gain: float, random: np.random.Generator) -> tuple[Dataset, list[tuple]]:
        """New images and new seeds. Each level cuts the log box error by `gain`, and suits some groups more."""
        counts = random.integers(1, 6, self.images)
        group_of_box = np.repeat(np.arange(self.images) // self.group_size, counts)
        groups, boxes = group_of_box[-1] + 1, counts.sum()
        corners = random.uniform(0, 600, (boxes, 2))
        truth = np.hstack([corners, corners + 40])
        extras = {"ignore": np.zeros(boxes, bool), "area": np.full(boxes, 1600.0)}
        images = tuple(Image(str(i), "", 640, 640, group=str(i // self.group_size)) for i in range(self.images))
        labels = DetectionSet.from_counts(Detections(truth, extras=extras), counts)
        data = Dataset("simulated", (Category(1, "person"),), images, labels, np.ones((self.images, 1), bool))

        difficulty = random.normal(0, 0.25, groups)
        suits = random.normal(0, 0.12, (len(design.sizes), 2, groups))
        trainings: dict[tuple[str, int], tuple[float, Array, Array]] = {}
        trials = []
        for arm, seed in product(design.arms(), range(SEEDS)):
            training = str([level for level, trains in zip(arm, design.trains, strict=True) if trains])
            if (training, seed) not in trainings:
                luck = random.normal(0, self.seed_noise)
                trainings[training, seed] = luck, random.normal(size=(boxes, 4)), random.normal(0, 0.15, boxes)
            luck, errors, doubt = trainings[training, seed]
            own_luck = random.normal(0, self.seed_noise / 4)  # an inference setting suits some trainings more
            by_group = difficulty + sum(suits[factor, level] for factor, level in enumerate(arm))
            offsets = 3 * np.exp(by_group[group_of_box] + luck + own_luck - gain * sum(arm))[:, None] * errors
            scores = np.clip(0.9 - np.abs(offsets).mean(axis=1) / 15 + doubt, 0.01, 1)
            found = DetectionSet(Detections(truth + offsets, scores), labels.offsets)
            trials.append((arm, seed, training, match(data, found, "ap")))
        return data, trials

    def effects(self, design: Design, gain: float, random: np.random.Generator) -> list[Effect]:
        data, trials = self.study(design, gain, random)
        group_ids = data.group_ids
        draws = group_draws(group_ids)
        observations = [
            Observation(arm, seed, training, ap(matches), matches.resampled("ap", draws), str((arm, seed)))
            for arm, seed, training, matches in trials
        ]
        return Judge(design, Observations(observations, group_ids), SEEDS).effects()

    def differences(self, design: Design, gain: float, repeats: int, random: np.random.Generator) -> Array:
        """[repeats] plain differences of mean AP, which owe nothing to the analysis."""

        def mean(trials: list[tuple], wanted: Arm) -> float:
            return float(np.mean([ap(matches) for arm, _, _, matches in trials if arm == wanted]))

        studies = (self.study(design, gain, random)[1] for _ in range(repeats))
        return np.array([mean(trials, (1,)) - mean(trials, (0,)) for trials in studies])


def ap(matches: Matches) -> float:
    return matches.summary(["ap"])["ap"]


def true_effect(design: Design, gain: float, random: np.random.Generator) -> float:
    return float(World(POPULATION, 1, 0.0).differences(design, gain, 4, random).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=200)
    repeats, random, missed = parser.parse_args().repeats, np.random.default_rng(0), False
    ap_per_gain = true_effect(Ladder((2,), (False,)), 0.2, random) / 0.2
    print("| Images | Per group | Seed noise | Coverage (training, inference) | Power | False claims |")
    print("|---|---|---|---|---|---|")
    for (images, group_size), (noise_name, noise) in product(SAMPLINGS, SEED_NOISES.items()):
        world, coverage, power = World(images, group_size, noise), [], []
        for trains in (True, False):
            design = Ladder((2,), (trains,))
            gain = 5 * world.differences(design, 0, repeats // 2, random).std() / ap_per_gain
            truth = true_effect(design, gain, random)
            effects = [world.effects(design, gain, random)[0] for _ in range(repeats)]
            coverage.append(np.mean([e.estimate.low <= truth <= e.estimate.high for e in effects if e.estimate]))
            power.append(np.mean([effect.verdict == "better" for effect in effects]))
        useless = Ladder((2,) * 10, (True, False) * 5)
        studies = (world.effects(useless, 0, random) for _ in range(repeats // 3))
        false_claims = np.mean([any(effect.verdict in ("better", "worse") for effect in study) for study in studies])
        shares = [", ".join(f"{share:.1%}" for share in pair) for pair in (coverage, power, [false_claims])]
        print(f"| {images} | {group_size} | {noise_name} | {' | '.join(shares)} |", flush=True)
        missed |= min(coverage) < 0.93 or min(power) < 0.8 or false_claims > 0.07
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
