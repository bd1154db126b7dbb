"""MLflow's own UI, on loopback."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from tempfile import TemporaryFile

import psutil

from ..errors import InputError
from ..privacy import NO_TELEMETRY, without_credentials
from .views import latest_view

HOST = "127.0.0.1"
LOG_LINES = 6


@contextmanager
def serve(uri: str, port: int) -> Iterator[subprocess.Popen[bytes]]:
    """Yields once the port answers. The server and its workers end with the block."""
    if _answers(port):
        raise InputError(f"Port {port} is in use. Choose another with --port.")
    settings = {
        **NO_TELEMETRY,
        "MLFLOW_BACKEND_STORE_URI": uri,  # not an argument, as every user of the machine can read those
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # with one worker: a fifth of the start-up time
        "MLFLOW_LOGGING_LEVEL": "ERROR",
    }
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1"]
    options = ["--no-serve-artifacts", "--uvicorn-opts", "--log-level error"]
    # Kept out of the terminal: the server logs errors in normal use, such as each time it shows an artifact.
    with TemporaryFile("w+", errors="replace") as log:
        server = subprocess.Popen(command + options, env=os.environ | settings, stdout=log, stderr=log)
        try:
            while not _answers(port):
                if server.poll() is not None:
                    log.seek(0)
                    said = "\n".join(without_credentials(log.read()).strip().splitlines()[-LOG_LINES:])
                    raise InputError(f"MLflow's server did not start on {without_credentials(uri)}. It said:\n{said}")
                time.sleep(0.2)
            yield server
        finally:
            _stop(server)


def landing_page(port: int) -> str:
    """The address, on a server from `serve`, of the trials of the study that was recorded last."""
    with closing(HTTPConnection(HOST, port)) as server:
        server.request("GET", "/api/2.0/mlflow/experiments/search?max_results=1000")
        experiments = json.load(server.getresponse()).get("experiments", [])
    return f"http://{HOST}:{port}/{latest_view(experiments)}"


def _stop(server: subprocess.Popen[bytes]) -> None:
    if server.poll() is None:
        processes = [*psutil.Process(server.pid).children(recursive=True), psutil.Process(server.pid)]
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        psutil.wait_procs(processes, timeout=10)


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
