"""Times the conclusions and the report of a large study: 500 trials on 5,000 images.

    python benchmarks/bench_analysis.py

The store is filled with jittered truth, which is not timed and takes about two minutes.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from ablate.analysis.outcomes import read_outcomes
from ablate.analysis.summary import summarise
from ablate.api.planning import plan_of, prepared
from ablate.boxes.detections import Detections, DetectionSet
from ablate.engine.scoring import score_safely
from ablate.engine.workspace import Workspace
from ablate.report.page import write_report
from ablate.store.trainings import Ending

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from simulated import write_data, write_study

IMAGES = 5000
CANDIDATES_PER_OBJECT = 3
FACTORS = {
    "model.neck": [0, 0.02, 0.04, 0.06, 0.08],
    "model.head": [0, 0.05],
    "suppress.method": ["nms", "soft_nms"],
    "suppress.iou": [0.3, 0.4, 0.5, 0.6, 0.7],
}


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        study = write_study(folder, write_data(folder / "data", val=IMAGES, test=0), factors=FACTORS, seeds=5)
        with prepared(study, None, None, folder / "results", None, False) as (maker, _):
            plan = plan_of(maker)[0]
        truth, random = plan.splits.val.truth, np.random.default_rng(0)
        boxes = np.repeat(truth.flat.boxes, CANDIDATES_PER_OBJECT, axis=0)
        for training, trials in plan.trainings.items():
            errors = random.normal(0, 0.12 - 0.4 * sum(list(trials[0].levels.values())[:2]), boxes.shape)
            scores = np.clip(0.9 - 2.5 * np.abs(errors).mean(axis=1) + random.normal(0, 0.1, len(boxes)), 0.03, 1)
            found = Detections(boxes + errors * np.tile(boxes[:, 2:] - boxes[:, :2], 2), scores)
            candidates = DetectionSet(found, CANDIDATES_PER_OBJECT * truth.offsets)
            plan.store.put_arrays(trials[0].stages["val"].candidates, candidates.to_arrays())
            training.folder.end(Ending("ok", 60.0))
            for trial in trials:
                score_safely(Workspace(plan.store, plan.splits, "ap"), trial)

        print(f"{len(plan.trials)} trials, {IMAGES:,} images, {len(truth.flat):,} objects", flush=True)
        started, cpu = time.perf_counter(), time.process_time()
        outcomes = read_outcomes(plan.trials)
        summary = summarise(plan, outcomes)
        concluded = time.perf_counter()
        write_report(plan, outcomes, summary | {"export": None}, plan.folder)
        print(f"Conclusions: {concluded - started:.1f} s; report: {time.perf_counter() - concluded:.1f} s")
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        print(f"CPU time of both: {time.process_time() - cpu:.1f} s; peak memory: {peak} MiB")


if __name__ == "__main__":
    main()
