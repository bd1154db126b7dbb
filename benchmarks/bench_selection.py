"""Times the choice of an ensemble among 50 candidates on 500 dense images, with its cross-fitted comparison.

    python benchmarks/bench_selection.py

The candidates are 50 trainings of the same quality, which is the slowest case: every fold chooses other members. Each
keeps about 600 boxes on an image of 147 objects, as many as SKU-110K has. Making and scoring them
is a study's earlier work, and is not timed.
"""

import resource
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from ablate.analysis.outcomes import read_outcomes
from ablate.analysis.winners import choose_winners
from ablate.api.planning import plan_of, prepared
from ablate.boxes.detections import Detections, DetectionSet
from ablate.engine.scoring import score_safely
from ablate.engine.workspace import Workspace
from ablate.store.trainings import Ending

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from simulated import write_data, write_study

CANDIDATES = 50
IMAGES = 500
COLUMNS, ROWS = 21, 7
BOXES_PER_OBJECT = 4
FALSE_BOXES = 450  # per image; most are weak, and survive suppression
SIDES = np.array([40, 90])


def shelves(random: np.random.Generator) -> DetectionSet:
    """Objects side by side, each touching its neighbours."""
    cells = np.stack(np.meshgrid(np.arange(COLUMNS), np.arange(ROWS)), axis=-1).reshape(-1, 2)
    corners = np.tile(cells * SIDES, (IMAGES, 1)) + random.normal(0, 2, (IMAGES * len(cells), 2))
    extras = {"ignore": np.zeros(len(corners), bool), "area": np.full(len(corners), float(SIDES.prod()))}
    return DetectionSet.from_counts(
        Detections(np.hstack([corners, corners + SIDES]), extras=extras), [len(cells)] * IMAGES
    )


def detect(truth: DetectionSet, shared: np.ndarray, random: np.random.Generator) -> DetectionSet:
    """Part of each error is `shared` by all models, part is the model's own, and part is the box's own."""
    errors = np.repeat(shared + random.normal(0, 0.05, shared.shape), BOXES_PER_OBJECT, axis=0)
    errors += random.normal(0, 0.02, errors.shape)
    boxes = np.repeat(truth.flat.boxes, BOXES_PER_OBJECT, axis=0) + errors * np.tile(SIDES, 2)
    scores = np.clip(0.8 - 3 * np.abs(errors).mean(axis=1) + random.normal(0, 0.15, len(boxes)), 0.03, 1)
    corners = random.random((IMAGES, FALSE_BOXES, 2)) * SIDES * (COLUMNS, ROWS)
    false = np.concatenate([corners, corners + SIDES * random.uniform(0.3, 0.8, corners.shape)], axis=2)
    boxes = np.concatenate([boxes.reshape(IMAGES, -1, 4), false], axis=1)
    scores = np.hstack([scores.reshape(IMAGES, -1), 0.02 + 0.5 * random.random((IMAGES, FALSE_BOXES)) ** 8])
    return DetectionSet.from_counts(Detections(boxes.reshape(-1, 4), scores.ravel()), [scores.shape[1]] * IMAGES)


def main() -> None:
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        data = write_data(folder / "data", train=2, val=IMAGES, test=0)
        study = write_study(folder, data, seeds=CANDIDATES, base={"suppress.max_boxes": 1024})
        with prepared(study, None, None, folder / "results", None, False) as (maker, _):
            plan = plan_of(maker)[0]
        plan.splits.scored["val"] = val = replace(plan.splits.val, truth=shelves(random))
        shared = random.normal(0, 0.05, val.truth.flat.boxes.shape)
        for trial in plan.trials:
            plan.store.put_arrays(trial.stages["val"].candidates, detect(val.truth, shared, random).to_arrays())
            trial.training.folder.end(Ending("ok", 60.0))
            score_safely(Workspace(plan.store, plan.splits, "ap"), trial)
        outcomes, boxes = read_outcomes(plan.trials), len(plan.trials[0].detections("val").flat)
        print(f"{len(outcomes)} candidates of {boxes:,} boxes; {IMAGES} images, {len(val.truth.flat):,} objects")

        started, cpu = time.perf_counter(), time.process_time()
        fusion = choose_winners(outcomes, plan.splits.scored, plan.study.file, {})["fusion"]
        seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        print(f"{len(fusion['fused']['members'])} members gain {fusion['gain']['delta']:.3f} AP, cross-fitted")
        print(f"Selection: {seconds:.1f} s; CPU time: {cpu:.1f} s; peak memory: {peak} MiB")


if __name__ == "__main__":
    main()
