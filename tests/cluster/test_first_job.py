"""cluster/runtime_env.yaml, on a Ray whose Python has our libraries but not ablate."""

import subprocess
import venv
from pathlib import Path

import pytest
from command_line import ablate
from faults import Disturbed
from local_stack.ray_nodes import RayCluster

pytestmark = pytest.mark.cluster

RUNTIME_ENV = Path(__file__).parents[2] / "cluster" / "runtime_env.yaml"


def python_without_ablate(folder):
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/*/site-packages"))
    for path in Path(pytest.__file__).parents[1].iterdir():
        if "ablate" not in path.name:
            (packages / path.name).symlink_to(path)
    python = folder / "bin" / "python"
    assert b"No module" in subprocess.run([python, "-I", "-c", "import ablate"], capture_output=True).stderr
    return python


def test_a_job_brings_all_of_our_code(tmp_path):
    study = Disturbed(tmp_path, epochs=2, ensemble=False)
    python, offline = python_without_ablate(tmp_path / "env"), {"PIP_NO_INDEX": "1"}
    with RayCluster(workers=1, python=python, node_variables=offline) as ray:
        arguments = ["--address", ray.url, "--runtime-env", RUNTIME_ENV, "--json"]
        job, _ = ablate("submit", "study.yaml", *arguments, cwd=study.project, environment=ray.variables)
        study.assert_undisturbed(job["result"])
        # A shipped study, whose trainer is found by its entry point, gets as far as this setting.
        arguments += ["--data", study.data, "--set", "model.arch=none"]
        _, log = ablate("submit", "demo", *arguments, cwd=tmp_path, code=2, environment=ray.variables)
        assert 'model.arch cannot be "none"' in log
