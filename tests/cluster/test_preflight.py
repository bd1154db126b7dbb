"""The checks before any training name the one node that is at fault."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from faults import Disturbed
from local_stack.server import HOST, inherited

import ablate

pytestmark = pytest.mark.cluster

FUSSY = """
import os
from witness import Witness
if os.environ.get("BARE"):
    import some_missing_library
"""


@contextmanager
def extra_node(stack, variables):
    node = stack.ray.add_node(variables=variables)
    try:
        yield node.folder.name
    finally:
        node.kill()
        stack.ray.nodes.remove(node)
        shutil.rmtree(node.folder)


def refusal(stack, study, results, *arguments):
    with study.running(stack.ray, results, *arguments, environment=stack.variables) as process:
        err = process.communicate(timeout=300)[1]
    assert process.returncode == 2 and "Traceback" not in err and not study.log(), err
    assert f"Recording to MLflow at {stack.mlflow.url}" in err
    assert "node1" not in err and "node2" not in err
    return err


def test_a_node_without_access_or_a_library_is_named(stack, tmp_path):
    study = Disturbed(tmp_path, "preflight")
    (study.project / "fussy.py").write_text(FUSSY)
    data = stack.s3.upload(study.data, "preflight-data")
    with extra_node(stack, {"AWS_SECRET_ACCESS_KEY": "not-the-right-key", "BARE": "1"}) as name:
        for words, arguments in {
            "cannot write the results": [f"{stack.s3.uri}/preflight"],
            "cannot read the data": [tmp_path / "results", "--data", data],
            "some_missing_library": [tmp_path / "results", "--set", "trainer=fussy:Witness"],
        }.items():
            message = refusal(stack, study, *arguments)
            assert f"Node {name} (" in message and words in message


def with_other_code(tmp_path):
    shutil.copytree(Path(ablate.__file__).parent, tmp_path / "old/ablate")
    with (tmp_path / "old/ablate/boxes/resize.py").open("a") as file:
        file.write("OLD = True\n")
    return {"PYTHONPATH": str(tmp_path / "old")}


def test_a_node_with_other_code_is_named(stack, tmp_path):
    with extra_node(stack, with_other_code(tmp_path)) as name:
        message = refusal(stack, Disturbed(tmp_path, "other_code"), tmp_path / "results")
    assert f"Node {name} (" in message and "copy of ablate.boxes.resize" in message


def test_a_node_that_joins_later_with_other_code_ends_the_run(stack, tmp_path):
    study = Disturbed(tmp_path, "late", epochs=9999, seeds=2)
    with study.running(stack.ray, tmp_path / "results", environment=stack.variables) as process:
        study.wait_for_epochs(process)
        stack.ray.nodes[0].kill()
        try:
            with extra_node(stack, with_other_code(tmp_path)) as name:
                err = process.communicate(timeout=300)[1]
        finally:
            stack.ray.nodes[0].start()
    assert process.returncode == 2 and f"Node {name} (" in err and "copy of ablate.boxes.resize" in err, err


AUTOSCALER = """
import sys
import ray
from ray.core.generated.autoscaler_pb2 import ClusterConfig

config = ClusterConfig()
config.node_group_configs.add(name="gpus", resources={"CPU": 8, "GPU": 2}, max_count=int(sys.argv[2]))
ray._raylet.GcsClient(address=sys.argv[1]).report_cluster_config(config.SerializeToString())
"""


def test_nodes_that_the_autoscaler_can_add_count(stack, tmp_path):
    def allow(count):
        command = [sys.executable, "-c", AUTOSCALER, stack.ray.address, str(count)]
        subprocess.run(command, env=os.environ | stack.ray.variables, check=True, timeout=120)

    study = Disturbed(tmp_path, "scaling", base={"train.workers": 7, "train.precision": "fp32"})
    allow(3)
    try:
        message = refusal(stack, study, tmp_path / "results")
    finally:
        allow(0)
    assert "needs 7 GPUs" in message and "may use 6" in message


JOINING = """
import sys
import ray
from ablate.engine.cluster import Cluster
from ablate.study.schema import Resources

ray._private.services.node_ip_address_from_perspective = lambda *_: sys.exit("Ray looked for a routable address")
with Cluster(sys.argv[1], Resources()) as cluster:
    print(cluster.call(abs, -7))
"""


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_loopback_address_is_joined_with_the_token_alone(stack, host):
    command = [sys.executable, "-c", JOINING, stack.ray.address.replace(HOST, host)]
    variables = inherited() | {"RAY_AUTH_TOKEN": stack.ray.token}
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout) == (0, "7\n"), done.stderr


def test_a_wrong_token_is_told(stack, tmp_path):
    study, wrong = Disturbed(tmp_path), {"RAY_AUTH_TOKEN": "0" * 64}
    with study.running(stack.ray, tmp_path / "results", environment=wrong) as process:
        err = process.communicate(timeout=120)[1]
    assert process.returncode == 2 and "cannot join that Ray cluster" in err and "token" in err.lower(), err
