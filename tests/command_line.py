"""Runs the real `ablate` command, as a user would."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

TESTS = Path(__file__).parent

# After `pytest &`, Ctrl-C is ignored. Children inherit that, but no handler: so ignore it by a handler.
if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
    signal.signal(signal.SIGINT, lambda number, frame: None)


def start(*arguments, cwd, environment=None):
    """The simulated trainer is importable. Nothing of the tests' own set-up keeps the libraries quiet."""
    ours = ("RAY_", "TUNE_", "MLFLOW_", "ORT_")
    inherited = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    command = [sys.executable, "-m", "ablate", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, cwd=cwd, env=inherited | {"PYTHONPATH": str(TESTS)} | (environment or {}), **pipes)


def ablate(*arguments, cwd, code=0, environment=None):
    """(stdout, stderr), with stdout parsed under --json."""
    with start(*arguments, cwd=cwd, environment=environment) as process:
        try:
            out, err = process.communicate(timeout=600)
        finally:
            process.kill()
    assert process.returncode == code, err
    assert "Traceback" not in err
    return json.loads(out) if "--json" in arguments else out, err


def mlflow_runs(results):
    """Every run in a results folder's database, as MLflow's own client reads it."""
    import mlflow

    client = mlflow.MlflowClient(f"sqlite:///{results}/mlflow.db")
    return client.search_runs([experiment.experiment_id for experiment in client.search_experiments()])
