"""A Ray cluster whose nodes share this machine, but not their home, scratch or cache folders."""

import json
import os
import secrets
import shutil
import site
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from ablate.privacy import NO_TELEMETRY

from .server import HOST, Server, StackError, answers, free_port

OBJECT_STORE_BYTES = 200 << 20
_NODES = {
    "RAY_worker_niceness": "0",  # at Ray's 15, any busy program starves the trainings
    "RAY_health_check_period_ms": "500",  # a lost node is noticed in seconds
    "RAY_enable_metrics_collection": "false",  # nothing here reads them
    "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "0",
    "GLOO_SOCKET_IFNAME": "lo",
}


class RayNode(Server):
    def __init__(self, folder: Path, python: Path, parameters: dict[str, Any], variables: Mapping[str, str]) -> None:
        super().__init__(folder)
        self.cache = folder / "cache"
        self._python, self._variables = python, variables
        self._parameters: dict[str, Any] = parameters | {
            "temp_dir": str(folder),
            "node_ip_address": HOST,
            "node_name": folder.name,
            "resources": {"TPU": 0},  # or Ray may ask Google's metadata service about them
            "object_store_memory": OBJECT_STORE_BYTES,
            "dashboard_agent_listen_port": free_port(),
            "min_worker_port": 0,
            "max_worker_port": 0,
        }

    @property
    def id(self) -> str:
        """Ray's id of the node. It changes with each start."""
        return (self.folder / "up").read_text()

    def start(self) -> None:
        with suppress(StackError):  # Ray gives a node 30 s, which a busy machine can miss
            return super().start()
        self.kill()
        super().start()

    def launch(self) -> None:
        home, scratch = self.folder / "home", self.folder / "tmp"
        home.mkdir(exist_ok=True)
        scratch.mkdir(exist_ok=True)
        # Unless it finds this file in its home, Ray's head asks three clouds' metadata services where it runs.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        (self.folder / "up").unlink(missing_ok=True)
        own = {
            "HOME": str(home),
            "TMPDIR": str(scratch),
            "ABLATE_CACHE": str(self.cache),
            "PATH": os.pathsep.join([str(self._python.parent), *os.get_exec_path()]),
            "PYTHONUSERBASE": site.getuserbase(),
            "HF_HOME": os.environ.get("HF_HOME", str(Path.home() / ".cache" / "huggingface")),
        }
        script = Path(__file__).with_name("node_process.py")
        self.spawn([self._python, "-P", script, json.dumps(self._parameters), "up"], _NODES | own | {**self._variables})

    def ready(self) -> bool:
        if not ((self.folder / "up").exists() and self.id):
            return False
        runs_jobs, agent = self._parameters.get("include_dashboard"), self._parameters["dashboard_agent_listen_port"]
        return not runs_jobs or answers(agent, "/api/local_raylet_healthz")


class RayCluster:
    """A head that runs no trials, and `nodes`. `variables` lets a client submit to `url`, or join `address`.

    `jobs=False` leaves out the dashboard and its job server, and so most of the time to start. `node_variables` are
    set on every node, as a real cluster's credentials are. `python` runs the nodes, and so the jobs.
    """

    def __init__(
        self,
        workers: int = 2,
        *,
        cpus: int = 1,
        gpus: int = 0,
        jobs: bool = True,
        node_variables: Mapping[str, str] | None = None,
        python: str | Path = sys.executable,
    ) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp"))  # its sockets' paths may not pass 107 bytes
        port, dashboard = free_port(), free_port()
        self.address, self.url, self.token = f"{HOST}:{port}", f"http://{HOST}:{dashboard}", secrets.token_hex(32)
        self.variables = {
            **NO_TELEMETRY,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds loopback, and asks no public DNS server for our address
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": self.token,
        }
        self._python, self._on_nodes = Path(python), self.variables | dict(node_variables or {})
        head = {"gcs_server_port": port, "include_dashboard": jobs, "dashboard_host": HOST, "dashboard_port": dashboard}
        self.head = RayNode(self.folder / "head", self._python, head | {"num_cpus": 0, "num_gpus": 0}, self._on_nodes)
        self.nodes: list[RayNode] = []
        for _ in range(workers):
            self._new_node(cpus, gpus, {})

    def __enter__(self) -> Self:
        try:
            self.head.start()
            for node in self.nodes:
                node.launch()
            for node in self.nodes:
                node.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for node in self.servers:
            node.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def servers(self) -> list[RayNode]:
        return [*self.nodes, self.head]

    def add_node(self, cpus: int = 1, gpus: int = 0, variables: Mapping[str, str] | None = None) -> RayNode:
        """GPUs are only counted, so they need not exist. To lose a node, `kill` it; `start` brings it back."""
        node = self._new_node(cpus, gpus, variables or {})
        node.start()
        return node

    def _new_node(self, cpus: int, gpus: int, variables: Mapping[str, str]) -> RayNode:
        parameters = {"gcs_address": self.address, "num_cpus": cpus, "num_gpus": gpus, "include_log_monitor": False}
        folder = self.folder / f"node{len(self.nodes) + 1}"
        self.nodes.append(RayNode(folder, self._python, parameters, self._on_nodes | dict(variables)))
        return self.nodes[-1]
