"""What ablate itself costs per trial: a study of trainings that take no time, through `ablate run`.

python benchmarks/bench_overhead.py [TRIALS] [further arguments of `ablate run`]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))
from simulated import write_data, write_study

TRIVIAL = """
import numpy as np
from ablate.boxes.detections import Detections
from ablate.protocol import Trainer
from simulated import Recipe, _number_of, objects

class Trivial(Trainer):
    recipe = Recipe

    def train(self, job, handle):
        handle.report(1, {"loss": 1.0})
        return {"shift": np.array([job.seed % 7 / 7 + job.recipe.model.unused], np.float32)}

    def load(self, recipe, classes, weights, device):
        def detect(canvases, settings):
            found = [objects(_number_of(canvas[0, 0])) + weights["shift"] for canvas in canvases]
            return [Detections(boxes, np.linspace(0.9, 0.5, len(boxes))) for boxes in found]
        return detect
"""


def main(trials, arguments):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "trivial.py").write_text(TRIVIAL)
        (folder / "simulated.py").write_text(Path(sys.modules["simulated"].__file__).read_text())
        data = write_data(folder / "data", train=2, val=4, test=0)
        keys = {"base": {"input.size": [160, 128]}, "factors": {"model.unused": [0, 1, 2, 3]}, "seeds": trials // 4}
        write_study(folder, data, trainer="trivial:Trivial", export=True, **keys)
        command = [sys.executable, "-m", "ablate", "run", "study.yaml", *arguments]
        started, marks = time.perf_counter(), {}
        with psutil.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as run:
            for line in run.stderr:
                if not line.startswith("["):
                    print(f"{time.perf_counter() - started:6.1f} s  {line[:150]}", end="")
                elif (done := int(line[1:].partition("/")[0])) % (trials // 8) == 0 or done == 1:
                    marks[done] = (time.perf_counter() - started, sum(run.cpu_times()[:2]), run.memory_info().rss)
        seconds = time.perf_counter() - started
        assert run.returncode == 0
        files = sum(path.is_file() for path in (folder / "results/store").rglob("*"))
    print("trainings done   seconds   driver's CPU seconds   driver's MB")
    for done, (at, cpu, rss) in marks.items():
        print(f"{done:14} {at:9.1f} {cpu:22.1f} {rss / 1e6:13.0f}")
    print(f"{trials} trials in {seconds:.1f} s from command to exit: {seconds / trials:.3f} s each")
    print(f"{files / trials:.1f} files each")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 2000, sys.argv[2:])
