"""One study through the real `ray job submit` on two nodes, with a fault of each local kind on the way."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import psutil
import pytest
from command_line import ablate
from faults import Disturbed, assert_one_finished_run_per_trial
from local_stack.ray_nodes import RayCluster

from ablate import load_model

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the local stack runs on Linux")


@contextmanager
def submitted(ray, study, *arguments):
    command = [sys.executable, "-m", "ray.scripts.scripts", "job", "submit", "--working-dir", ".", "--"]
    command += ["ablate", "run", "study.yaml", *map(str, arguments)]
    variables = os.environ | ray.variables | {"RAY_API_SERVER_ADDRESS": ray.url}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=study.project, env=variables, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def kill_driver(ray):
    for process in ray.head.processes():
        if process.status() != psutil.STATUS_ZOMBIE and process.cmdline()[2:4] == ["run", "study.yaml"]:
            return process.kill()
    pytest.fail("no driver runs on the head")


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    study, results = Disturbed(folder, epochs=20, epoch_seconds=0.25, export=True, ensemble=False), folder / "results"
    with RayCluster() as ray:
        with submitted(ray, study, "--results", results) as job:
            study.kill_and_truncate(study.wait_for_epochs(job), results)
            study.wait_for_epochs(job, 2)
            (results / "store").rename(results / "unmounted")
            time.sleep(1.5)
            (results / "unmounted").rename(results / "store")
            os.kill(study.wait_for_epochs(job, 2)["pid"], signal.SIGKILL)
            midway, _ = ablate("status", "--results", results, "--json", cwd=folder)
            kill_driver(ray)
            job.communicate(timeout=60)
            killed = job.returncode
        with submitted(ray, study, "--results", results) as job:
            log = job.communicate(timeout=600)[0]
            assert job.returncode == 0, log
        nodes = {node.id for node in ray.nodes}
    summary = json.loads((results / "disturbed/summary.json").read_text())
    return {
        "study": study,
        "results": results,
        "summary": summary,
        "log": log,
        "nodes": nodes,
        "midway": midway,
        "killed": killed,
    }


def test_the_job_spreads_over_both_nodes_and_exports_a_model(history):
    assert {row["node"] for row in history["study"].log()} == history["nodes"]
    assert f"Recording to MLflow at sqlite:///{history['results']}/mlflow.db" in history["log"]
    assert [each.name for each in load_model(history["summary"]["export"], trust_code=True).classes] == ["person"]


def test_the_faults_change_no_result_and_each_costs_an_epoch_at_most(history):
    history["study"].assert_undisturbed(history["summary"])
    assert history["killed"] == 1
    assert 1 <= history["study"].repeated_epochs() <= 3  # of the four faults, the outage costs nothing


def test_mlflow_has_one_finished_run_per_trial(history):
    assert_one_finished_run_per_trial(f"sqlite:///{history['results']}/mlflow.db", history["summary"])


def test_status_showed_the_study_midway(history):
    (study,) = history["midway"]["studies"]
    assert study["state"] == "running" and study["trainings"]["running"] + study["trainings"]["waiting"] > 0


def test_results_may_not_lie_in_the_job_s_temporary_folder(tmp_path):
    study, inside = Disturbed(tmp_path), {"RAY_JOB_CONFIG_JSON_ENV_VAR": "{}", "RAY_ADDRESS": "127.0.0.1:1"}
    assert "temporary folder" in ablate("run", "study.yaml", cwd=study.project, environment=inside, code=2)[1]
    assert not (study.project / "results").exists()
