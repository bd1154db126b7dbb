"""Waits and crossings on generated queues, against the truth. Run it from the repository's root."""

import csv
import sys
import tempfile
from pathlib import Path

import numpy as np

import ablate.api.queues

sys.path.append("tests")
from queue_clips import EXIT, FPS, detect, make_queue, write_cameras

CASES = {  # the queue, and the detector
    "10 min, 8 s of service": ({}, {}),
    "the same, 40% blinking and twice the jitter": ({}, {"blink": 0.4, "jitter": 0.05}),
    "5 min, 12 s of service": ({"seconds": 300, "service": 12}, {}),
}


def main(seeds: int) -> None:
    print("| Case | True mean wait, s | Error: mean, worst | Mean of all visits: error | Exits | Counted | Twice |")
    print("|---|---|---|---|---|---|---|")
    for name, (shape, flaws) in CASES.items():
        rows = []
        for seed in range(20, 20 + seeds):
            queue = make_queue(seed, **shape)
            with tempfile.TemporaryDirectory() as folder:
                cameras = write_cameras(Path(folder), detect(queue.truth(), seed, **flaws))
                result = ablate.api.queues.queue(cameras, folder)
                visits, crossings = (
                    list(csv.DictReader(Path(folder, f"{table}.csv").read_text().splitlines()))
                    for table in ("waits", "crossings")
                )
            estimates = result["zones"][0]["wait"]["mean"], np.mean([float(visit["wait"]) for visit in visits])
            true_times = (queue.paths > EXIT[0][0]).argmax(axis=0) / FPS
            twice = len(crossings) - len({np.abs(true_times - float(row["seconds"])).argmin() for row in crossings})
            rows.append(
                [queue.mean_wait, *np.divide(estimates, queue.mean_wait) - 1, queue.exits, len(crossings), twice]
            )
        truth, error, naive, *counts = np.array(rows).T
        errors = f"{error.mean():+.1%}, {error[np.abs(error).argmax()]:+.1%} | {naive.mean():+.1%}"
        print(
            f"| {name} | {truth.mean():.0f} | {errors} | {' | '.join(f'{count.sum():.0f}' for count in counts)} |",
            flush=True,
        )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 4)
