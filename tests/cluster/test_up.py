"""cluster/up.py, as a user starts and stops it."""

import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from faults import ended
from local_stack.server import inherited

pytestmark = pytest.mark.cluster

UP = [sys.executable, Path(__file__).parents[2] / "cluster" / "up.py", "--workers", "1", "--gpus", "2"]
CLIENT = """
import boto3, os, requests
from ray.job_submission import JobSubmissionClient
JobSubmissionClient().list_jobs()
requests.get(os.environ["MLFLOW_TRACKING_URI"] + "/health").raise_for_status()
boto3.client("s3").head_bucket(Bucket="ablate")
"""


@contextmanager
def up(folder):
    with ended(subprocess.Popen(UP, cwd=folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)) as script:
        try:
            said = script.stdout.readline()
            if "is not on PATH" in said:
                pytest.skip(said)
            assert said.startswith("Ray "), said + script.stdout.read()
            yield script
        finally:
            script.send_signal(signal.SIGTERM)
            script.wait()


def test_it_serves_a_client_and_leaves_nothing_running(server_folder):
    variables = server_folder / "local-stack" / "env"
    with up(server_folder) as script:
        assert variables.stat().st_mode & 0o777 == 0o600
        command = ["sh", "-c", '. "$0" && exec "$@"', variables, sys.executable, "-c", CLIENT]
        subprocess.run(command, env=inherited(), check=True)
        assert "already runs" in subprocess.run(UP, cwd=server_folder, capture_output=True, text=True).stderr
        servers = psutil.Process(script.pid).children(recursive=True)
    assert script.returncode == 0 and not variables.exists()
    assert [each for each in servers if each.is_running() and each.status() != psutil.STATUS_ZOMBIE] == []
