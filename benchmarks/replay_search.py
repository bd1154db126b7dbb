"""Replays the searcher and its scheduler, and random search, against a table of finished trainings.

    ablate run tune_small --data DATA --set design=factorial --set seeds=1
    python benchmarks/replay_search.py --results results --data DATA    # writes the table, then replays
    python benchmarks/replay_search.py                                  # replays the stored table

Every epoch is charged. A search has arrived once it has trained, to the end, a recipe within 0.01 AP of the best.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np

from ablate.analysis.outcomes import read_outcome
from ablate.api.planning import plan_of, prepared
from ablate.search.searcher import Searcher
from ablate.study.factors import Factor
from ablate.study.study import load_study

STUDY = "tune_small"
TABLE = Path(__file__).parents[1] / "results/reference/tune_small_table.json"
SEEDS = 50
TOLERANCE = 0.01

Row = dict[str, Any]  # levels, curve, ap


def read_store(results: Path, data: str, factors: list[Factor]) -> list[Row]:
    with prepared(STUDY, data, {"design": "factorial", "seeds": 1}, results, None, False) as (maker, _):
        return [
            {
                "levels": {factor.name: trials[0].levels[factor.name] for factor in factors},
                "curve": [round(row["curve_ap"], 4) for row in training.folder.progress().curve],
                "ap": round(max(read_outcome(trial).metrics["ap"] for trial in trials), 4),
            }
            for training, trials in plan_of(maker)[0].trainings.items()
        ]


def searched(table: list[Row], factors: list[Factor], goal: float, seed: int, *, stop_early: bool) -> float:
    """Epochs spent on arriving; infinite if every good recipe was stopped."""
    epochs, spent = len(table[0]["curve"]), 0
    searcher = Searcher(factors, seed, epochs, stop_early=stop_early)
    while point := searcher.propose():
        row = next(row for row in table if row["levels"] == point)
        for epoch, score in enumerate(row["curve"], 1):
            spent += 1
            if searcher.should_stop(point, epoch, score) and epoch < epochs:
                searcher.abandon(point)
                break
        else:
            if row["ap"] >= goal:
                return spent
            searcher.finish(point, row["ap"])
    return np.inf


def at_random(table: list[Row], goal: float, seed: int) -> float:
    order = np.random.default_rng(seed).permutation(len(table))
    return len(table[0]["curve"]) * next(count for count, at in enumerate(order, 1) if table[at]["ap"] >= goal)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--results", type=Path)
    parser.add_argument("--data")
    options = parser.parse_args()
    factors = [factor for factor in load_study(STUDY).factors if factor.changes_training]
    if options.results:
        TABLE.write_text(
            "[\n" + ",\n".join(map(json.dumps, read_store(options.results, options.data, factors))) + "\n]\n"
        )
    table = json.loads(TABLE.read_text())
    goal = max(row["ap"] for row in table) - TOLERANCE
    print(f"{sum(row['ap'] >= goal for row in table)} of {len(table)} recipes reach AP {goal:.3f}.\n")
    print("| Search | Median epochs | Mean of those that arrive | Never arrive |\n|---|---|---|---|")
    for name, replay in {
        "Random, without repeats": lambda seed: at_random(table, goal, seed),
        "TPE": lambda seed: searched(table, factors, goal, seed, stop_early=False),
        "TPE with ASHA": lambda seed: searched(table, factors, goal, seed, stop_early=True),
    }.items():
        spent = np.array([replay(seed) for seed in range(SEEDS)])
        arrived = spent[np.isfinite(spent)]
        print(f"| {name} | {np.median(spent):.0f} | {arrived.mean():.0f} | {SEEDS - len(arrived)} of {SEEDS} |")


if __name__ == "__main__":
    main()
