"""`--address`, against a Ray that this test starts on loopback."""

import os
import shutil
import socket

import pytest
import simulated
from command_line import ablate
from simulated import write_data, write_study

from ablate.engine.cluster import Cluster
from ablate.study.schema import Resources


@pytest.mark.slow
def test_a_study_runs_on_a_ray_that_is_already_up(tmp_path):
    shutil.copy(simulated.__file__, tmp_path)  # where that Ray's workers will look for the trainer
    write_study(tmp_path, write_data(tmp_path / "data"), factors={"model.neck": [0, 0.2]})
    with Cluster(None, Resources()) as cluster:
        address = cluster.ray.get_runtime_context().gcs_address
        access = {name: os.environ[name] for name in ("RAY_AUTH_TOKEN", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER")}
        summary, _ = ablate("run", "study.yaml", "--address", address, "--json", cwd=tmp_path, environment=access)
    assert [trial["status"] for trial in summary["trials"]] == ["ok"] * 4


def test_an_address_where_nothing_listens_is_refused_at_once(tmp_path):
    write_study(tmp_path, write_data(tmp_path / "data", train=2, val=2, test=0))
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        _, message = ablate("plan", "study.yaml", "--address", address, cwd=tmp_path, code=2)
    assert "cannot join that Ray cluster" in message
