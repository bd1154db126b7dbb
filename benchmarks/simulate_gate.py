"""Checks the gate's error rates with 40 cameras: simulated detections go through the real matcher and gate.

    python benchmarks/simulate_gate.py [--repeats 100]

Exits 1 if a row errs more often than the gate's rate can explain.
"""

import argparse
import sys
from dataclasses import dataclass
from itertools import compress

import numpy as np
from scipy import stats

from ablate.analysis.gate import FRACTION_MARGIN, Rules, judge
from ablate.analysis.intervals import ALPHA
from ablate.boxes.detections import Array, Detections, DetectionSet
from ablate.data.dataset import Category, Dataset, Image

CAMERAS, IMAGES, OBJECTS = 40, 12, 12  # images of each camera, and objects in each image
BOX_ERROR = 0.1  # of a box's side
ERROR_RATE = ALPHA / 2  # one side of an interval: of promoting an equal model, and of naming any equal camera
TO_95 = stats.t.isf(ALPHA / 2, IMAGES - 1) / stats.t.isf(ALPHA / 2 / CAMERAS, IMAGES - 1)  # of a camera's interval


@dataclass(frozen=True)
class Case:
    name: str
    first: float  # the challenger's box error over the champion's, on the first camera
    half: float  # on the second half of the cameras; on the others they are equal
    promote: bool | None  # the right decision, where so few images can show it


CASES = [
    Case("Equal on all", 1, 1, False),
    Case("Better on 20, equal on 20", 1, 0.85, True),
    Case("Better on 20, one worse", 1.3, 0.85, None),
    Case("Better on 20, one much worse", 1.8, 0.85, False),
]


def scene() -> Dataset:
    count = CAMERAS * IMAGES
    corners = np.tile(np.arange(OBJECTS)[:, None] * [100, 0], (count, 1))
    extras = {"ignore": np.zeros(len(corners), bool), "area": np.full(len(corners), 1600.0)}
    truth = Detections(np.hstack([corners, corners + 40]), extras=extras)
    images = tuple(Image(str(at), "", 100 * OBJECTS, 100, camera=f"{at // IMAGES:02d}") for at in range(count))
    boxes = DetectionSet.from_counts(truth, np.full(count, OBJECTS))
    return Dataset("simulated", (Category(1, "person"),), images, boxes, np.ones((count, 1), bool))


def detect(data: Dataset, errors: Array, rng: np.random.Generator) -> DetectionSet:
    """`errors` [images]. A model also has its own luck with each image."""
    scale = np.repeat(errors * rng.lognormal(0, 0.1, len(errors)), OBJECTS)[:, None]
    shifts = scale * rng.normal(size=(len(scale), 4))
    scores = np.clip(0.9 - 2 * np.abs(shifts).mean(axis=1) + rng.normal(0, 0.1, len(scale)), 0.01, 1)
    return DetectionSet(Detections(data.truth.flat.boxes + 40 * shifts, scores), data.truth.offsets)


def simulate(case: Case, repeats: int) -> dict[str, float]:
    rng, rows = np.random.default_rng(CASES.index(case)), []
    data = scene()
    factors = np.array([case.first, *[1] * (CAMERAS // 2 - 1), *[case.half] * (CAMERAS // 2)])
    for _ in range(repeats):
        errors = BOX_ERROR * rng.lognormal(0, 0.3, len(data))  # some images are hard for both
        champion, challenger = detect(data, errors, rng), detect(data, errors * np.repeat(factors, IMAGES), rng)
        ruling = judge(data, champion, challenger, Rules("ap"))
        first, equal = ruling.cameras[0], list(compress(ruling.cameras, factors == 1))
        rows.append(
            {
                "First camera's change": first.delta,
                "Promoted": ruling.promote,
                "First camera named": first.verdict == "worse",
                "An equal camera named": any(each.verdict == "worse" for each in equal),
                "An equal camera past the margin": any(each.delta < -FRACTION_MARGIN for each in equal),
                "Coverage": np.mean([abs(each.delta) <= TO_95 * (each.high - each.delta) for each in equal]),
            }
        )
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=100)
    repeats, missed = parser.parse_args().repeats, False
    for case in CASES:
        shares = simulate(case, repeats)
        if case is CASES[0]:
            print(f"| The challenger is | {' | '.join(shares)} |")
        print(f"| {case.name} | {' | '.join(f'{share:.3f}' for share in shares.values())} |", flush=True)
        errors = [shares["An equal camera named"]]
        errors += [] if case.promote is None else [abs(shares["Promoted"] - case.promote)]
        missed |= round(max(errors) * repeats) > stats.binom.ppf(0.99, repeats, ERROR_RATE)
    sys.exit(int(missed))


if __name__ == "__main__":
    main()
