"""Each fault, injected midway into a study on two nodes, S3 and MLflow on PostgreSQL."""

import os
import signal
import subprocess
import time

import psutil
import pytest
from command_line import ablate
from faults import Disturbed, assert_one_finished_run_per_trial, summary_of
from simulated import write_data, write_study

pytestmark = pytest.mark.cluster


@pytest.fixture
def study(stack, tmp_path, request):
    study = Disturbed(tmp_path, name=request.node.name)
    study.in_s3 = f"{stack.s3.uri}/{study.name}"
    study.start = lambda results: study.running(stack.ray, results, environment=stack.variables)

    def check(process):
        summary, progress = summary_of(process)
        study.assert_undisturbed(summary)
        assert study.repeated_epochs() <= 1
        assert_one_finished_run_per_trial(stack.mlflow.url, summary)
        return progress

    study.check = check
    return study


def test_a_worker_killed(study):
    with study.start(study.in_s3) as process:
        row = study.wait_for_epochs(process)
        os.kill(row["pid"], signal.SIGKILL)
        study.check(process)
    assert len({each["pid"] for each in study.log() if each["training"] == row["training"]}) == 2


def test_a_node_lost(study, stack):
    with study.start(study.in_s3) as process:
        row = study.wait_for_epochs(process)
        (node,) = [node for node in stack.ray.nodes if node.id == row["node"]]
        with study.held():
            node.kill()
        try:
            study.check(process)
        finally:
            node.start()
    assert len({each["node"] for each in study.log() if each["training"] == row["training"]}) == 2


def test_the_driver_killed_and_started_again(study, stack):
    with study.start(study.in_s3) as process:
        study.wait_for_epochs(process)
        with study.held():  # or its workers might finish before they learn of it
            workers = [psutil.Process(pid) for pid in {row["pid"] for row in study.log()}]
            process.kill()
            assert psutil.wait_procs(workers, timeout=120)[1] == []
    with study.start(study.in_s3) as process:
        assert "interrupted after epoch" in study.check(process)
    status, _ = ablate("status", "--results", study.in_s3, "--json", cwd=study.folder, environment=stack.s3.variables)
    assert [each["state"] for each in status["studies"]] == ["finished"]


def test_mlflow_down_and_back(study, stack):
    with study.start(study.in_s3) as process:
        study.wait_for_epochs(process)
        with study.held():
            stack.mlflow.kill()
        try:
            study.wait_for_epochs(process, 2)
            with study.held():
                assert any("cannot be written to" in line for line in process.stderr)
                stack.mlflow.start()
        finally:
            stack.mlflow.start()
        study.check(process)


def test_s3_unreachable_for_a_while(study, stack):
    with study.start(study.in_s3) as process:
        study.wait_for_epochs(process)
        with study.held():
            stack.s3.stop()
        time.sleep(3)
        stack.s3.start()
        assert "Waiting up to" in study.check(process)


def test_a_full_disk_then_freed(study, tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("needs the right to mount a small file system")
    try:
        with study.start(disk / "results") as process:
            study.wait_for_epochs(process)
            with (disk / "filler").open("wb", buffering=0) as filler:
                until = time.monotonic() + 6
                while time.monotonic() < until:  # also takes what the study frees
                    try:
                        filler.write(bytes(1 << 20))
                    except OSError:
                        time.sleep(0.01)
            assert max(row["step"] for row in study.log()) < study.epochs  # it could not go on
            (disk / "filler").unlink()
            study.check(process)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_truncated_checkpoint(study, tmp_path):
    with study.start(tmp_path / "results") as process:
        study.kill_and_truncate(study.wait_for_epochs(process), tmp_path / "results")
        study.check(process)
    assert study.repeated_epochs() == 1


def test_a_trial_that_always_raises_is_reported_and_the_others_finish(stack, tmp_path):
    study = Disturbed(tmp_path, "raising", epochs=2, base={"train.fails": [1]}, seeds=2)
    results = f"{stack.s3.uri}/raising"
    with study.running(stack.ray, results, environment=stack.variables) as process:
        summary, _ = summary_of(process)
    outcomes = {(trial["seed"], trial["status"], trial["cause"]) for trial in summary["trials"]}
    assert outcomes == {(0, "ok", ""), (1, "failed", "RuntimeError: out of memory")}
    printed, _ = ablate("status", "--results", results, cwd=tmp_path, environment=stack.s3.variables)
    assert "2 done, 2 failed" in printed and "lr=0.1, seed 1: RuntimeError: out of memory" in printed


@pytest.mark.parametrize("medium", ["folder", "s3"])
def test_studies_at_once_share_their_trainings(stack, tmp_path, medium):
    """Two under different names, and a third that repeats the first."""
    study = Disturbed(tmp_path, f"together_{medium}", epochs=4)
    results = tmp_path / "results" if medium == "folder" else f"{stack.s3.uri}/together"
    other = ["--set", f"name=other_{medium}"]
    with (
        study.running(stack.ray, results, environment=stack.variables) as first,
        study.running(stack.ray, results, *other, environment=stack.variables) as second,
        study.running(stack.ray, results, environment=stack.variables) as third,
    ):
        summaries = [summary_of(process)[0] for process in (first, second, third)]
    study.assert_undisturbed(summaries[0])
    assert study.repeated_epochs() == 0
    for summary in summaries:
        assert [trial["metrics"] for trial in summary["trials"]] == [t["metrics"] for t in summaries[0]["trials"]]
        assert_one_finished_run_per_trial(stack.mlflow.url, summary)


DYING = """
import os
from pathlib import Path
from ablate_trainers.dense.trainer import DenseTrainer

class Dying(DenseTrainer):
    def train(self, job, handle):
        def progress(fraction):
            if job.rank.index == 1 and fraction > 0.55 and Path(FUSE).exists():
                Path(FUSE).unlink()
                os._exit(1)
            Path(FUSE).with_suffix(".steps").open("a").write("." * job.rank.index)
        handle.progress = progress
        return super().train(job, handle)
"""


def test_a_real_network_on_two_nodes_ends_with_the_same_weights_after_its_second_rank_dies(stack, tmp_path):
    (tmp_path / "dying.py").write_text(f"FUSE = {str(tmp_path / 'fuse')!r}{DYING}")
    model = {"backbone": "tiny", "norm": "sync", "channels": 16}
    train = {"epochs": 8, "lr": 0.01, "batch": 4, "workers": 2}
    faint = {"predict.min_score": 0.001, "suppress.min_score": 0.001}  # a model that finds nothing counts as failed
    base = {"model": model, "input.size": [96, 64], "train": train, **faint}
    data = write_data(tmp_path / "data", train=16, val=8, test=0)
    write_study(tmp_path, data, name="dying", trainer="dying:Dying", base=base, seeds=1, ensemble=False)
    (tmp_path / "fuse").touch()
    weights, steps = [], []
    for results in ("disturbed", "calm"):
        options = ["--address", stack.ray.address, "--results", results]
        ablate("run", "study.yaml", *options, cwd=tmp_path, environment=stack.variables)
        (file,) = (tmp_path / results).glob("store/trainings/*/*/weights.safetensors")
        weights.append(file.read_bytes())
        steps.append((tmp_path / "fuse.steps").stat().st_size - sum(steps))
    assert not (tmp_path / "fuse").exists() and weights[0] == weights[1]
    assert 0 <= steps[0] - steps[1] <= steps[1] / 8
