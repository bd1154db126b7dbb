"""Jobs on the whole stack: two Ray nodes, data and results in S3, and MLflow on PostgreSQL."""

import json
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from urllib.request import Request, urlopen

import learning
import pytest
import simulated
import yaml
from command_line import ablate, start
from faults import Disturbed, assert_one_finished_run_per_trial, ended, wait_until
from local_stack.s3_server import BUCKET
from local_stack.server import HOST, free_port, inherited

from ablate.data.scenes.folder import SceneSettings, write_scenes
from ablate.records.runs import import_mlflow

pytestmark = pytest.mark.cluster

SCHEDULE = Path(__file__).parents[2] / "cluster" / "schedule"
PROGRAMS = Path(sys.executable).parent


def ray_job(stack, *arguments, cwd=None):
    command, variables = [PROGRAMS / "ray", "job", *arguments], inherited() | stack.variables
    done = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def ask_ray(stack, path, method="GET"):
    headers = {"Authorization": f"Bearer {stack.ray.token}"}
    with urlopen(Request(stack.ray.url + path, headers=headers, method=method)) as answer:
        return json.load(answer)


def placement_groups(stack):
    return ask_ray(stack, "/api/v0/placement_groups?detail=1")["data"]["result"]["result"]


def last_job(stack):
    jobs = [job for job in ask_ray(stack, "/api/jobs/") if job["submission_id"]]
    return max(jobs, key=lambda job: job["start_time"])


def read(stack, key):
    return stack.s3.client().get_object(Bucket=BUCKET, Key=key)["Body"].read()


def assert_no_credentials(stack, *texts):
    """In those texts, the bucket, the database, the jobs' records, and the logs of Ray and MLflow."""
    pages = stack.s3.client().get_paginator("list_objects_v2").paginate(Bucket=BUCKET)
    found = {each["Key"]: read(stack, each["Key"]) for page in pages for each in page["Contents"]}
    logs = [path for node in stack.ray.servers for path in node.folder.glob("session_latest/logs/**/*.*")]
    found |= {str(path): path.read_bytes() for path in [*logs, stack.mlflow.log] if path.is_file()}
    found |= {
        "database": stack.postgres.dump().encode(),
        "texts": json.dumps([texts, ask_ray(stack, "/api/jobs/")]).encode(),
    }
    assert logs and b"mlflow.parentRunId" in found["database"]
    assert [name for name, content in found.items() for secret in stack.credentials if secret.encode() in content] == []


def submitting(stack, *arguments, cwd):
    return ended(start("submit", *arguments, cwd=cwd, environment=stack.variables | {"PYTHONPATH": ""}))


def test_rays_own_command_spreads_a_study_over_the_nodes(stack, tmp_path):
    study = Disturbed(tmp_path, "plain", epochs=4, seeds=2, ensemble=False)
    places = ["--data", stack.s3.upload(study.data, "plain-data"), "--results", f"{stack.s3.uri}/plain"]
    command = ["submit", "--working-dir", ".", "--", "ablate", "run", "study.yaml", *places]
    with ThreadPoolExecutor() as threads:
        job = threads.submit(ray_job, stack, *command, cwd=study.project)
        wait_until(lambda: study.log() or job.done())
        with study.held():  # or the first node might do it all before the second has started
            wait_until(lambda: len({row["node"] for row in study.log()}) == 2 or job.done())
    log = job.result()
    summary = json.loads(read(stack, "plain/plain/summary.json"))
    study.assert_undisturbed(summary)
    assert {row["node"] for row in study.log()} == {node.id for node in stack.ray.nodes}
    for node in stack.ray.nodes:
        assert list(node.cache.glob(f"s3-objects/*/{BUCKET}/plain-data/images/*/*.png"))
    assert stack.mlflow.url in log
    assert_one_finished_run_per_trial(stack.mlflow.url, summary)
    assert_no_credentials(stack, log)


def test_a_sync_bn_trial_spans_both_nodes_and_is_exported(stack, tmp_path):
    write_scenes(data := tmp_path / "data", SceneSettings(train_clips=24, val_clips=3, test_clips=1))
    train = {"epochs": 3, "lr": 0.005, "batch": 4, "workers": 2}
    base = {"model": {"backbone": "tiny", "norm": "sync"}, "input.size": [160, 96], "train": train}
    study = {"data": stack.s3.upload(data, "sync-data"), "base": base, "seeds": 1, "ensemble": False}
    (tmp_path / "sync.yaml").write_text(yaml.safe_dump(study))
    before = {group["placement_group_id"] for group in placement_groups(stack)}
    arguments = ["sync.yaml", "--results", f"{stack.s3.uri}/sync", "--json"]
    job, log = ablate("submit", *arguments, cwd=tmp_path, environment=stack.variables)
    assert (job["status"], job["result"]["trials"][0]["status"]) == ("succeeded", "ok")
    groups = [group for group in placement_groups(stack) if group["placement_group_id"] not in before]
    assert [bundle["unit_resources"]["CPU"] for bundle in groups[0]["bundles"]] == [1, 1]  # all that the nodes have
    assert all(list(node.cache.glob(f"s3-objects/*/{BUCKET}/sync-data/images/*.jpg")) for node in stack.ray.nodes)

    arguments = [job["result"]["export"], data / "images/val_0000_0000.jpg", "-o", "boxes.json"]
    ablate("predict", *arguments, cwd=tmp_path, environment=stack.variables)
    assert "bbox" in (tmp_path / "boxes.json").read_text()
    assert_one_finished_run_per_trial(stack.mlflow.url, job["result"])
    assert_no_credentials(stack, log)


def test_the_talks_screening_runs_as_a_job_and_ships_a_model(stack, tmp_path):
    write_scenes(data := tmp_path / "data", SceneSettings(train_clips=10, val_clips=2, test_clips=1))
    shortened = ["seeds=1", "model.backbone=tiny", "model.frozen_stride=0", "ensemble=false"]
    shortened += ["predict.min_score=0.001", "suppress.min_score=0.001"]  # a model that finds nothing counts as failed
    options = ["--data", stack.s3.upload(data, "axes-data"), "--results", f"{stack.s3.uri}/axes"]
    options += [word for setting in shortened for word in ("--set", setting)]
    (empty := tmp_path / "empty").mkdir()
    ray_job(stack, "submit", "--working-dir", ".", "--", "ablate", "run", "talk_axes_small", *options, cwd=empty)
    summary = json.loads(read(stack, "axes/talk_axes_small/summary.json"))
    assert {trial["status"] for trial in summary["trials"]} <= {"ok", "collapsed"}, summary["trials"]
    assert {trial["levels"]["model.norm"] for trial in summary["trials"] if trial["status"] == "ok"} == {"bn", "sync"}
    assert all(list(node.cache.glob(f"s3-objects/*/{BUCKET}/axes-data/images/*.jpg")) for node in stack.ray.nodes)
    assert read(stack, "axes/talk_axes_small/model/network-1.onnx")
    client = import_mlflow().MlflowClient(stack.mlflow.url)
    runs = client.search_runs([client.get_experiment_by_name("talk_axes_small").experiment_id])
    assert len(runs) == len(summary["trials"]) + 1 and "RUNNING" not in {run.info.status for run in runs}


def test_stopping_a_job_frees_the_cluster_and_loses_nothing(stack, tmp_path):
    study = Disturbed(tmp_path, "stopped", epochs=16, ensemble=False)
    arguments = ["project/study.yaml", "--data", "data", "--results", "results", "--json"]  # all on a shared path
    stops = [
        lambda process: process.send_signal(signal.SIGINT),
        lambda process: ray_job(stack, "stop", last_job(stack)["submission_id"]),
    ]
    for stop in stops:
        with submitting(stack, *arguments, cwd=tmp_path) as process:
            study.wait_for_epochs(process)
            with study.held():
                stop(process)
                _, log = process.communicate()
                wait_until(lambda: all(group["state"] == "REMOVED" for group in placement_groups(stack)))
        assert process.returncode == 130 and "Traceback" not in log, log
        assert last_job(stack)["status"] == "STOPPED"
        assert "Interrupted." in ask_ray(stack, f"/api/jobs/{last_job(stack)['submission_id']}/logs")["logs"]
    job, _ = ablate("submit", *arguments, cwd=tmp_path, environment=stack.variables)
    study.assert_undisturbed(job["result"])
    assert study.repeated_epochs() <= len(stops)
    assert (tmp_path / "results/stopped/report.html").is_file()
    assert_one_finished_run_per_trial(stack.mlflow.url, job["result"])


def test_the_drivers_exit_status_comes_back_from_the_address_that_was_given(stack, tmp_path):
    elsewhere = dict.fromkeys(["RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"], f"http://{HOST}:{free_port()}")
    arguments = ["submit", "quick", "--data", "nothing"]
    variables = stack.variables | elsewhere
    log, _ = ablate(*arguments, "--address", stack.ray.url, cwd=tmp_path, code=2, environment=variables)
    assert f"Error: {tmp_path / 'nothing'}: no such folder" in log
    assert "no job server answers" in ablate(*arguments, cwd=tmp_path, code=2, environment=variables)[1]
    wrong = stack.variables | {"RAY_AUTH_TOKEN": "0" * 64}
    assert "does not accept this machine's Ray token" in ablate(*arguments, cwd=tmp_path, code=2, environment=wrong)[1]

    name, _ = ablate(*arguments, "--no-wait", cwd=tmp_path, environment=stack.variables)
    wait_until(lambda: ask_ray(stack, f"/api/jobs/{name.strip()}")["driver_exit_code"] == 2)


def test_the_cron_line_retrains_once_and_promotes(stack, tmp_path):
    for module in (learning, simulated):
        shutil.copy(module.__file__, tmp_path)
    cameras, results = f"{stack.s3.uri}/cameras", f"{stack.s3.uri}/nightly"
    learning.write_study(tmp_path, stack.s3.upload(learning.write_camera(tmp_path / "door", 0), "cameras/door"))
    ablate("submit", "study.yaml", "--results", results, cwd=tmp_path, environment=stack.variables)
    stack.s3.upload(learning.write_camera(tmp_path / "till", 1), "cameras/till")

    @contextmanager
    def cron(user, **changes):
        """Starts the line's command as cron does: in sh, with next to no environment."""
        own = {"PATH": PROGRAMS, "RAY_API_SERVER_ADDRESS": stack.ray.url, "RAY_AUTH_TOKEN": stack.ray.token}
        own |= {"MODEL": "people", "DATA": cameras, "RESULTS": results} | changes
        names = [line.partition("=")[0] for line in (SCHEDULE / "retrain.env").read_text().splitlines() if "=" in line]
        (settings := tmp_path / user / ".config/ablate/retrain.env").parent.mkdir(parents=True)
        settings.write_text("".join(f"{name}={own[name]}\n" for name in names))
        command = (SCHEDULE / "crontab").read_text().splitlines()[-1].split(maxsplit=5)[5]
        assert "%" not in command  # cron would cut it there
        home = tmp_path / user
        with ended(subprocess.Popen(["/bin/sh", "-c", command], cwd=home, env={"HOME": str(home)})) as process:
            yield process
            process.wait()

    def log_of(user):
        return (tmp_path / user / "ablate-retrain.log").read_text()

    before = last_job(stack)["submission_id"]
    with cron("stopped") as stopped:
        wait_until(lambda: (job := last_job(stack))["submission_id"] != before and job["status"] == "RUNNING")
        ask_ray(stack, f"/api/jobs/{last_job(stack)['submission_id']}/stop", "POST")  # sooner than `ray job stop`
    assert stopped.returncode == 130, log_of("stopped")

    with cron("one") as one, cron("two") as two, cron("failed", MODEL="nobody") as failed:
        pass
    assert (one.returncode, two.returncode, failed.returncode) == (0, 0, 2), [*map(log_of, ("one", "two", "failed"))]
    assert sorted("\npromoted: " in log_of(user) for user in ("one", "two")) == [False, True]
    assert sorted("\nunchanged: " in log_of(user) for user in ("one", "two")) == [False, True]
    with urlopen(f"{stack.mlflow.url}/api/2.0/mlflow/model-versions/search?filter=name='people'") as answer:
        assert len(json.load(answer)["model_versions"]) == 2
    with urlopen(f"{stack.mlflow.url}/api/2.0/mlflow/registered-models/alias?name=people&alias=champion") as answer:
        assert json.load(answer)["model_version"]["version"] == "2"
    assert_no_credentials(stack, log_of("one"), log_of("two"))
