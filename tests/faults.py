"""A study that can be disturbed while it runs, and the checks that it lost nothing."""

import json
import os
import shutil
import time
from collections import Counter
from contextlib import contextmanager, suppress
from threading import Timer

import psutil
from command_line import TESTS, start
from simulated import run_in_process, write_data, write_study

FACTORS = {"train.lr": [0.01, 0.1], "suppress.iou": [0.3, 0.6]}
PATIENCE = 600  # seconds, after which a process counts as hung


@contextmanager
def ended(process):
    """Kills the process after the block, or sooner if it hangs."""
    watchdog = Timer(PATIENCE, process.kill)
    watchdog.start()
    with process:
        try:
            yield process
        finally:
            watchdog.cancel()
            process.kill()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE / 2
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


class Disturbed:
    def __init__(self, folder, name="disturbed", epochs=8, epoch_seconds=0.4, base=None, **keys):
        self.folder, self.name, self.epochs, self._log = folder, name, epochs, folder / "epochs.log"
        self.project = folder / "project"
        self.project.mkdir()
        for module in ("simulated.py", "witness.py"):
            shutil.copy(TESTS / module, self.project)
        self.data, self._keys = write_data(folder / "data", train=4, val=10, test=4), {"seeds": 1, "factors": FACTORS}
        self._keys |= keys
        own = {"train.epochs": epochs, "train.epoch_seconds": epoch_seconds, "train.log": str(self._log)} | (base or {})
        write_study(self.project, self.data, name=name, trainer="witness:Witness", base=own, **self._keys)

    def log(self):
        return [json.loads(line) for line in self._log.read_text().splitlines()] if self._log.exists() else []

    @contextmanager
    def running(self, ray, results, *arguments, environment=None):
        options = ["--address", ray.address, "--results", results, "--json", *arguments]
        variables = ray.variables | {"PYTHONPATH": ""} | (environment or {})
        with ended(start("run", "study.yaml", *options, cwd=self.project, environment=variables)) as process:
            yield process

    def wait_for_epochs(self, process, count=3):
        """Until some training has ended `count` more epochs. Returns its last row."""
        before, deadline = len(self.log()), time.monotonic() + PATIENCE / 2
        while True:
            fresh = self.log()[before:]
            for training, seen in Counter(str(row["training"]) for row in fresh if not row["rank"]).most_common(1):
                if seen >= count:
                    return [row for row in fresh if str(row["training"]) == training and not row["rank"]][-1]
            assert process.poll() is None and time.monotonic() < deadline, process.kill() or process.communicate()
            time.sleep(0.02)

    @contextmanager
    def held(self):
        """No training starts another epoch, so that the study outlasts whatever is slow in this block."""
        (hold := self.folder / "hold").touch()
        try:
            yield
        finally:
            hold.unlink()

    def kill_and_truncate(self, row, results):
        """Stops that row's worker in mid-epoch, cuts each training's newest checkpoint short, and kills the worker."""
        worker = psutil.Process(row["pid"])
        while True:
            worker.suspend()
            wait_until(lambda: worker.status() == psutil.STATUS_STOPPED)
            if not (self.folder / f"saving-{worker.pid}").exists():
                break
            worker.resume()
            time.sleep(0.05)
        found = results.glob("store/trainings/*/*/checkpoint*.safetensors")
        newest = {path.parent: path for path in sorted(found, key=lambda path: (len(path.name), path.name))}
        assert newest
        for path in newest.values():
            with suppress(FileNotFoundError):  # the other trainings go on
                os.truncate(path, path.stat().st_size // 2)
        worker.kill()

    def repeated_epochs(self):
        """The most that any one training ran twice."""
        runs = Counter((str(row["training"]), row["step"]) for row in self.log() if not row["rank"])
        repeats = Counter()
        for (training, _), count in runs.items():
            repeats[training] += count - 1
        return max(repeats.values())

    def assert_undisturbed(self, summary):
        calm = self.folder / "calm"
        calm.mkdir()
        expected = run_in_process(write_study(calm, self.data, base={"train.epochs": self.epochs}, **self._keys), calm)
        kept = ("levels", "seed", "status", "metrics")
        theirs, ours = ([{key: trial[key] for key in kept} for trial in s["trials"]] for s in (expected[2], summary))
        assert {trial["status"] for trial in ours} == {"ok"}, [trial["cause"] for trial in summary["trials"]]
        assert ours == theirs, (ours, theirs)


def summary_of(process, code=0):
    out, err = process.communicate(timeout=PATIENCE)
    assert process.returncode == code and "Traceback" not in err, err
    return json.loads(out), err


def assert_one_finished_run_per_trial(uri, summary):
    import mlflow

    client = mlflow.MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name(summary["name"]).experiment_id])
    assert [run.info.status for run in runs] == ["FINISHED"] * (len(summary["trials"]) + 1)  # the study has one too
    logged = sorted(run.data.metrics["ap"] for run in runs if "mlflow.parentRunId" in run.data.tags)
    assert logged == sorted(trial["metrics"]["ap"] for trial in summary["trials"])
