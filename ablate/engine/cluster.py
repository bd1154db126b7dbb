"""Starts a private Ray on loopback, or joins a cluster. Nothing starts until a stage needs a worker."""

import logging
import os
import re
import secrets
import shutil
import signal
import site
import socket
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, Self, TypeVar

import psutil

from ..errors import InputError
from ..hardware import gpu_bytes, gpu_count, native_precision
from ..outages import WAIT_VARIABLE
from ..privacy import NO_TELEMETRY, describe, silence_telemetry
from ..recipe import Precision
from ..study.schema import Resources
from .in_job import in_job, job_variables
from .nodes import Amounts, Node, answers_of, apply, live_nodes, possible_nodes
from .placement import GPU_KIND

T = TypeVar("T")

CONNECT_SECONDS = 20
SCRATCH_PREFIX = "ablate-ray-"
MAX_SCRATCH_PATH = 24  # bytes; Ray's sockets lie below it, and their paths may not pass 107

_TUNE = {
    "TUNE_DISABLE_AUTO_INIT": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",  # TensorBoard's would import torch into the driver
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # the store has the checkpoints, so Ctrl-C can act at once
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # and Tune's own state is never restored
    "TUNE_FUNCTION_THREAD_TIMEOUT_S": "60",
    "RAY_AIR_NEW_OUTPUT": "0",  # the new output prints a banner even when told to be silent
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
_WORKERS = {"RAY_CHDIR_TO_TRIAL_DIR": "0", "RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1", **NO_TELEMETRY}


@cache
def _private_token() -> str:
    return secrets.token_hex(32)  # one per process, since Ray reads it once


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


class Cluster:
    def __init__(self, address: str | None, resources: Resources) -> None:
        self.address, self.resources = os.environ["RAY_ADDRESS"] if in_job() else address, resources
        self.scratch = Path()
        self._stack = ExitStack()
        self._ray: ModuleType | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def ray(self) -> ModuleType:
        if self._ray is None:
            on_term = signal.getsignal(signal.SIGTERM)
            self._ray = self._start()
            if callable(on_term) and threading.current_thread() is threading.main_thread():
                signal.signal(signal.SIGTERM, on_term)  # Ray's own prints a stack dump, and exits with 15
        return self._ray

    @property
    def gpus_allowed(self) -> bool:
        return self.resources.max_gpus != 0 and self.resources.gpus_per_trial != 0

    @property
    def nodes(self) -> list[Amounts]:
        """Those that an autoscaler can add too."""
        if not (nodes := possible_nodes(self.ray)):
            raise InputError(
                "No node of this cluster offers a CPU, and no autoscaler can add one. Start a worker node."
            )
        return nodes

    @property
    def gpus(self) -> float:
        """How many this study may use at once."""
        present = sum(node.get("GPU", 0) for node in self.nodes) if self.gpus_allowed else 0
        return min(present, self.resources.max_gpus or present)

    @property
    def local_gpu(self) -> bool:
        return self.gpus_allowed and gpu_count() > 0

    def precision(self) -> Precision:
        if self.address is None:
            return native_precision(self.local_gpu)
        on_gpu = self.gpus > 0
        if not (nodes := self._live_nodes(on_gpu)):
            logging.getLogger("ablate").warning("Waiting for the autoscaler to add a node, to see what it can do.")
            return self.call(native_precision, on_gpu)
        found = set(answers_of(self.ray, nodes, native_precision, on_gpu).values())
        order: list[Precision] = ["fp32", "fp16", "bf16"]  # a device that has one has those before it
        return next((each for each in order if each in found), "fp32")

    def gpu_bytes(self) -> dict[str, float]:
        """The memory of each kind of GPU that is up, by the name of its Ray resource."""
        sizes = answers_of(self.ray, self._live_nodes(on_gpu=True), gpu_bytes)
        return {name: size for node, size in sizes.items() for name in node.resources if name.startswith(GPU_KIND)}

    def _live_nodes(self, on_gpu: bool) -> list[Node]:
        return [node for node in live_nodes(self.ray) if node.resources.get("GPU") or not on_gpu]

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Runs on a worker, with a GPU if the study uses them. An error comes back as it was raised."""
        ray = self.ray
        task = ray.remote(apply).options(num_gpus=min(self.gpus, 1), num_cpus=1, max_retries=3)
        try:
            return ray.get(task.remote(function, *arguments))
        except ray.exceptions.RayTaskError as error:
            raise error.cause from error

    def _start(self) -> ModuleType:
        silence_telemetry()
        self.scratch = self._stack.enter_context(_scratch_folder())
        private = {
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds loopback, and asks no public DNS server for our address
            "RAY_AUTH_TOKEN": _private_token(),
            "RAY_worker_niceness": "0",  # added to ours; at Ray's 15, any busy program starves the trainings
        }
        self._stack.enter_context(environment(_TUNE | _WORKERS | ({} if self.address else private)))
        import ray
        import ray.tune

        if ray.is_initialized():  # by the program that called us, which also ends it
            return ray
        self._stack.enter_context(_without_address_lookup(ray))
        self._stack.callback(ray.shutdown)
        options = {"logging_level": logging.ERROR, "log_to_driver": False}
        if self.address is None:
            try:
                self._start_private(ray, options)
            except Exception as error:  # Ray raises no narrower kind
                raise OSError(f"Ray did not start; on a busy machine, try again. {describe(error)}") from error
            return ray
        if self.address.startswith(("http://", "https://")):
            raise InputError("--address: that is a job server. Use `ablate submit`, or give the head's HOST:PORT.")
        passed_on = _WORKERS | {name: value for name, value in os.environ.items() if name == WAIT_VARIABLE}
        variables = {name: value for name, value in passed_on.items() if name not in job_variables()}
        try:
            if named := re.fullmatch(r"\[?([^/\]]+)]?:(\d+)", self.address):  # Ray itself would try for ten minutes
                socket.create_connection((named[1], int(named[2])), CONNECT_SECONDS).close()
            ray.init(address=self.address, runtime_env={"env_vars": variables}, **options)
        except (OSError, OverflowError, ValueError, ray.exceptions.AuthenticationError) as error:
            raise InputError(f"--address {self.address}: cannot join that Ray cluster: {error}") from error
        return ray

    def _start_private(self, ray: ModuleType, options: dict[str, Any]) -> None:
        # Unless it finds this file in its home, Ray's head asks three clouds' metadata services where it runs.
        home = self.scratch / "home"
        home.mkdir()
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        for_workers = {"HOME": str(Path.home())}
        with environment({"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}):
            ray.init(
                address="local",
                include_dashboard=False,
                resources={"TPU": 0},  # or Ray may ask Google's metadata service about them
                runtime_env={"env_vars": for_workers},
                _temp_dir=str(self.scratch),
                **options,
            )


@contextmanager
def _without_address_lookup(ray: ModuleType) -> Iterator[None]:
    """Or Ray swaps 127.0.0.1 for this machine's routable address, where a cluster on loopback never answers.

    A private Ray then binds loopback. A driver that joins a cluster takes the address of its node, whichever that is.
    """
    constants = ray._private.ray_constants
    before, constants.ENABLE_RAY_CLUSTER = constants.ENABLE_RAY_CLUSTER, False
    try:
        yield
    finally:
        constants.ENABLE_RAY_CLUSTER = before


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    """Private and short. Those of killed runs are removed on the way."""
    parent = Path(tempfile.gettempdir())
    if len(os.fsencode(parent)) + len(SCRATCH_PREFIX) > MAX_SCRATCH_PATH:
        parent = Path("/tmp")
    for marker in parent.glob(f"{SCRATCH_PREFIX}*/owner-*"):
        if not psutil.pid_exists(int(marker.name.removeprefix("owner-"))):
            shutil.rmtree(marker.parent, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=parent, ignore_cleanup_errors=True) as folder:
        Path(folder, f"owner-{os.getpid()}").touch()
        yield Path(folder)
