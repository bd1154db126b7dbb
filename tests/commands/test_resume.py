"""One study through real Ray and MLflow: killed, interrupted, finished, repeated and extended."""

import json
import signal
import time
from contextlib import suppress
from ipaddress import ip_address

import psutil
import pytest
from command_line import ablate, mlflow_runs, start
from simulated import run_in_process, write_data, write_study

FACTORS = {"train.lr": [0.01, 0.1], "suppress.method": ["nms", "soft_nms"], "suppress.iou": [0.3, 0.5, 0.7]}
EPOCHS = 5
MEASURED_TIMES = ("latency_ms", "train_seconds")
COUNTING = """
from pathlib import Path
from simulated import Simulated

class Counting(Simulated):
    def train(self, job, handle):
        report = handle.report
        def count_and_report(step, *rest):
            with Path(__file__).with_name("epochs.log").open("a") as log:
                log.write(f"{job.recipe.train.lr} {job.seed} {step}\\n")
            report(step, *rest)
        handle.report = count_and_report
        return super().train(job, handle)
"""


def epochs_run(folder):
    log = folder / "epochs.log"
    return log.read_text().splitlines() if log.exists() else []


def without_times(part):
    if isinstance(part, dict):
        return {name: without_times(value) for name, value in part.items() if name not in MEASURED_TIMES}
    return [without_times(each) for each in part] if isinstance(part, list) else part


def stop_midway(folder, epochs, signal_number):
    """Returns the exit status, and the addresses of every socket that the study's processes had open."""
    with start("run", "study.yaml", cwd=folder) as process:
        deadline = time.monotonic() + 300
        while len(epochs_run(folder)) < epochs:
            assert process.poll() is None and time.monotonic() < deadline, process.kill() or process.stderr.read()
            time.sleep(0.05)
        family = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
        agents = [member for member in family if "Agent" in " ".join(member.cmdline())]
        ours = {member.pid for member in family}
        sockets = [each for each in psutil.net_connections() if each.pid in ours]
        process.send_signal(signal_number)
        process.communicate(timeout=120)
    for agent in agents:  # after a kill, these two take a minute to notice
        with suppress(psutil.NoSuchProcess):
            agent.kill()
    _, alive = psutil.wait_procs(family, timeout=30)
    assert [member.cmdline() for member in alive if member.status() != psutil.STATUS_ZOMBIE] == []
    return process.returncode, {address.ip for each in sockets for address in (each.laddr, each.raddr) if address}


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resume")
    (folder / "counting.py").write_text(COUNTING)
    base = {"train.epochs": EPOCHS, "train.epoch_seconds": 0.4}
    data = write_data(folder / "data", train=4, val=10, test=4)
    write_study(folder, data, trainer="counting:Counting", base=base, factors=FACTORS, resources={"max_concurrent": 2})
    _, addresses = stop_midway(folder, 4, signal.SIGKILL)
    code, _ = stop_midway(folder, len(epochs_run(folder)) + 3, signal.SIGINT)
    interrupted = {run.info.status for run in mlflow_runs(folder / "results")}
    summary, _ = ablate("run", "study.yaml", "--json", cwd=folder)
    return {"folder": folder, "addresses": addresses, "code": code, "interrupted": interrupted, "summary": summary}


def test_a_local_study_stays_on_loopback(history):
    addresses = [ip_address(address) for address in history["addresses"]]
    assert addresses and all((getattr(each, "ipv4_mapped", None) or each).is_loopback for each in addresses), addresses


def test_ctrl_c_leaves_no_run_running(history):
    assert history["code"] == 130
    assert "KILLED" in history["interrupted"] and "RUNNING" not in history["interrupted"]


def test_each_stop_costs_a_running_training_one_epoch_at_most(history):
    epochs = epochs_run(history["folder"])
    assert len(set(epochs)) == 2 * 2 * EPOCHS  # two trainings per seed serve all 12 recipes
    assert len(epochs) - len(set(epochs)) <= 2 * 2  # two stops, two trainings running


def test_the_result_is_that_of_an_unbroken_study(history, tmp_path):
    unbroken = write_study(tmp_path, history["folder"] / "data", base={"train.epochs": EPOCHS}, factors=FACTORS)
    expected, summary = run_in_process(unbroken, tmp_path / "results", augment=True)[2], history["summary"]
    assert [trial["metrics"] for trial in summary["trials"]] == [trial["metrics"] for trial in expected["trials"]]
    for name in ("effects", "best", "ensemble", "fusion", "shipped"):
        assert without_times(summary[name]) == without_times(expected[name])
    saved = json.loads((history["folder"] / "results/simulated/summary.json").read_text())
    assert saved == {"format": 1} | summary
    assert not list((history["folder"] / "results").rglob("checkpoint*"))


def test_a_repeat_does_nothing_and_a_new_level_trains_only_itself(history):
    folder = history["folder"]
    runs, epochs = mlflow_runs(folder / "results"), len(epochs_run(folder))
    assert [run.info.status for run in runs] == ["FINISHED"] * (24 + 1)

    printed, progress = ablate("run", "study.yaml", cwd=folder, environment={"PYTHONPROFILEIMPORTTIME": "1"})
    assert "to run: 0; reused: 4" in progress and "Effects on AP" in printed
    imported = {line.rpartition("|")[2].strip() for line in progress.splitlines()}
    assert imported & {"numpy", "mlflow", "ray", "torch"} == {"numpy"}
    assert {run.info.run_id for run in mlflow_runs(folder / "results")} == {run.info.run_id for run in runs}
    assert len(epochs_run(folder)) == epochs

    extended, _ = ablate("run", "study.yaml", "--set", "factors.train.lr=[0.01, 0.1, 0.003]", "--json", cwd=folder)
    assert extended["trainings"] == {"run": 2, "reused": 4}
    assert {line.split()[0] for line in epochs_run(folder)[epochs:]} == {"0.003"}
    assert len(mlflow_runs(folder / "results")) == 36 + 1

    with start("run", "study.yaml", "--set", "train.epochs=9", cwd=folder) as process:
        reason = next(line for line in process.stderr if line.startswith(("Why:", "Recording")))
        process.kill()
    assert reason == f"Why: train.epochs: {EPOCHS} -> 9\n"
