"""The files in cluster/, against the schemas and checkers of the tools that read them."""

import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest
import yaml
from typer.main import get_command

from ablate.cli.main import app

ROOT = Path(__file__).parents[2]
CLUSTER = ROOT / "cluster"
KUBERNETES = "1.34"


def read(name):
    return yaml.safe_load((CLUSTER / name).read_text())


def check_manifest(manifest):
    import kubernetes_validate

    kubernetes_validate.validate(manifest, KUBERNETES, strict=True)


def parsed(words):
    """The arguments of an `ablate` command. One that it does not know raises."""
    assert words[0] == "ablate"
    return get_command(app).commands[words[1]].make_context(words[1], words[2:]).params


def test_the_runtime_environment_installs_our_libraries():
    ours = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    assert read("runtime_env.yaml")["pip"] == ours


@pytest.mark.cluster
def test_the_launcher_file_fits_rays_schema():
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(read("launcher.yaml"))  # adds Ray's defaults, and asks no cloud
    validate_config(config)
    assert config["head_setup_commands"] == config["worker_setup_commands"] == []


@pytest.mark.cluster
def test_the_ray_cluster_has_valid_pods_and_rays_autoscaler_can_add_gpus():
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    cluster = read("kubernetes/ray-cluster.yaml")
    for group in (cluster["spec"]["headGroupSpec"], *cluster["spec"]["workerGroupSpecs"]):
        check_manifest({"apiVersion": "v1", "kind": "Pod", "metadata": cluster["metadata"], **group["template"]})
    cluster["metadata"]["namespace"] = "default"
    types = _derive_autoscaling_config_from_ray_cr(cluster)["available_node_types"]
    assert types["headgroup"]["resources"]["CPU"] == 0
    assert (types["gpu"]["resources"]["GPU"], types["gpu"]["max_workers"]) == (1, 8)


@pytest.mark.cluster
def test_the_jobs_on_kubernetes_fit_the_cluster():
    cluster, job, cron = (read(f"kubernetes/{name}.yaml") for name in ("ray-cluster", "ray-job", "retrain-cronjob"))
    name = cluster["metadata"]["name"]
    assert job["spec"]["clusterSelector"] == {"ray.io/cluster": name}
    assert (ROOT / "search_spaces" / f"{parsed(shlex.split(job['spec']['entrypoint']))['study']}.yaml").is_file()

    check_manifest(cron)
    [container] = cron["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    address, token = container["env"]
    assert parsed(container["command"])["retrain"]
    assert address["value"] == f"http://{name}-head-svc:8265"
    assert token["valueFrom"]["secretKeyRef"]["name"] == cluster["spec"]["authOptions"]["secretName"]


@pytest.mark.cluster
def test_the_systemd_units_verify_and_run_the_cron_lines_command():
    if shutil.which("systemd-analyze") is None:
        pytest.skip("needs systemd-analyze")
    units = sorted((CLUSTER / "schedule").glob("ablate-retrain.*"))
    verified = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert (verified.returncode, verified.stdout + verified.stderr) == (0, "")
    command = units[0].read_text().partition("ExecStart=/usr/bin/env ")[2].splitlines()[0]
    assert command.replace("${", '"$').replace("}", '"') in (CLUSTER / "schedule/crontab").read_text()
