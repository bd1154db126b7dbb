"""Placement on two nodes with two logical GPUs each."""

import signal
from collections import defaultdict

import pytest
from command_line import ablate
from faults import Disturbed, summary_of
from local_stack.ray_nodes import RayCluster

pytestmark = pytest.mark.cluster

QUICK = {"ensemble": False, "mlflow": {"experiment": "scheduling"}}


@pytest.fixture(scope="module")
def ray():
    with RayCluster(workers=0, jobs=False) as cluster:
        for _ in range(2):
            cluster.add_node(cpus=2, gpus=2, variables={"OFFLINE": "1"})
        yield cluster


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return tmp_path_factory.mktemp("results")


def run(ray, results, study, code=0):
    with study.running(ray, results) as process:
        if code == 0:
            return summary_of(process)[0]
        err = process.communicate(timeout=300)[1]
    assert process.returncode == code and "Traceback" not in err, err
    assert not study.log()
    return err


def most_gpus_at_once(log):
    spans = defaultdict(list)
    for row in log:
        spans[str(row["training"]), row["rank"], row["bundle"]["GPU"]].append(row["at"])
    return max(sum(key[2] for key, times in spans.items() if times[0] <= row["at"] <= times[-1]) for row in log)


def test_a_study_keeps_within_max_gpus_whatever_its_widths(ray, results, tmp_path):
    factors = {"width": {"one": {}, "three": {"train.workers": 3, "train.lr": 0.02}}}
    study = Disturbed(tmp_path, epochs=4, factors=factors, seeds=3, resources={"max_gpus": 3}, **QUICK)
    assert {trial["status"] for trial in run(ray, results, study)["trials"]} == {"ok"}
    assert most_gpus_at_once(study.log()) == 3
    wide = [row for row in study.log() if row["training"] == [0.02, 0]]
    assert len({(row["node"], *row["gpus"]) for row in wide}) == 3 and len({row["node"] for row in wide}) == 2


def test_trials_that_each_need_most_of_the_cluster_take_turns(ray, results, tmp_path):
    study = Disturbed(tmp_path, epochs=2, base={"train.workers": 3}, **QUICK)
    assert {trial["status"] for trial in run(ray, results, study)["trials"]} == {"ok"}


def test_out_of_memory_on_a_share_of_a_gpu_is_retried_on_a_whole_one(ray, results, tmp_path):
    levels = {"small": {}, "big": {"train.needs_gpus": 1, "train.lr": 0.02}, "huge": {"train.needs_gpus": 2}}
    resources = {"gpus_per_trial": 0.5, "max_gpus": 1}
    study = Disturbed(tmp_path, epochs=2, factors={"size": levels}, resources=resources, **QUICK)
    small, big, huge = run(ray, results, study)["trials"]
    assert (small["status"], big["status"], huge["status"]) == ("ok", "ok", "failed")
    assert "The recipe was left as it is" in huge["cause"] and "CUDA out of memory" in huge["cause"]
    assert {(row["training"][0], row["bundle"]["GPU"]) for row in study.log()} == {(0.01, 0.5), (0.02, 1)}


def test_busy_gpus_show_as_waiting_and_a_stop_frees_them(ray, results, tmp_path):
    (tmp_path / "a").mkdir(), (tmp_path / "b").mkdir()
    hog = Disturbed(tmp_path / "a", "hog", epochs=9999, base={"train.workers": 4}, **QUICK)
    patient = Disturbed(tmp_path / "b", "patient", epochs=1, base={"train.downloads": True}, **QUICK)
    with hog.running(ray, results) as first:
        hog.wait_for_epochs(first)
        with patient.running(ray, results) as second:
            states = {}
            while states.get("patient", {}).get("step") != "Training.":
                assert second.poll() is None, second.communicate()
                found, _ = ablate("status", "--results", results, "--json", cwd=tmp_path)
                states = {each["name"]: each for each in found["studies"]}
            assert states["patient"]["trainings"]["waiting"] == 2 and not patient.log()
            assert states["hog"]["trainings"]["running"] == 1
            assert "is running" in ablate("clean", "--results", results, cwd=tmp_path, code=2)[1]
            first.send_signal(signal.SIGTERM)
            summary, _ = summary_of(second)  # its offline workers also got their weights, through the head
    assert {trial["status"] for trial in summary["trials"]} == {"ok"}


def test_a_trial_larger_than_the_cluster_is_refused(ray, results, tmp_path):
    study = Disturbed(tmp_path, base={"train.workers": 5}, **QUICK)
    assert "needs 5 GPUs" in run(ray, results, study, code=2)
