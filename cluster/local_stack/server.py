"""A server process and its descendants, with a folder and a log of their own."""

import ipaddress
import os
import random
import shutil
import signal
import socket
import subprocess
import time
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any, Self

import psutil

from ablate.privacy import NO_TELEMETRY

HOST = "127.0.0.1"
PORTS = range(20000, 32768)  # above Ray's workers, and below what the kernel hands to outgoing connections
START_SECONDS = 300
LOG_LINES = 15
_untried_ports = random.SystemRandom().sample(PORTS, len(PORTS))


class StackError(Exception):
    pass


class MissingProgramError(StackError):
    pass


class Server:
    """Runs inside its `with` block. In between, `stop` or `kill` and then `start` keep its ports and its data."""

    stop_signal = signal.SIGTERM
    stop_seconds = 15  # and then it is killed

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.log = folder.with_name(f"{folder.name}.log")
        self._process: subprocess.Popen[bytes] | None = None
        folder.mkdir(mode=0o700, exist_ok=True)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def launch(self) -> None:
        """Calls `spawn`, and does not wait."""
        raise NotImplementedError

    def ready(self) -> bool:
        raise NotImplementedError

    def start(self) -> None:
        if not self.running:
            self.launch()
        deadline = time.monotonic() + START_SECONDS
        while not self.ready():
            if not self.running or time.monotonic() > deadline:
                raise StackError(f"{self.folder.name} did not start. {self.last_words()}")
            time.sleep(0.2)

    def spawn(self, command: list[Any], variables: dict[str, str], **options: Any) -> None:
        with open(self.log, "ab", opener=private) as log:
            self._process = subprocess.Popen(
                list(map(str, command)),
                env=inherited() | variables,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C reaches only us, and we stop the servers in order
                **options,
            )

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def processes(self) -> list[psutil.Process]:
        if self._process is None or not self.running:
            return []
        main = psutil.Process(self._process.pid)
        return [main, *main.children(recursive=True)]

    def stop(self) -> None:
        processes = self.processes()
        if self._process and processes:
            self._process.send_signal(self.stop_signal)
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(self.stop_seconds)
        self._end(processes)

    def kill(self) -> None:
        """As a power cut would."""
        self._end(self.processes())

    def _end(self, processes: list[psutil.Process]) -> None:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        if self._process:
            self._process.wait()
        for process in processes:
            with suppress(psutil.NoSuchProcess):  # an orphan stays a zombie where process 1 reaps nothing
                while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.02)

    def last_words(self) -> str:
        return f"{self.log} ends with:\n" + "\n".join(self.log.read_text(errors="replace").splitlines()[-LOG_LINES:])

    def sockets_beyond_loopback(self) -> list[str]:
        found = []
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                for each in process.net_connections("inet"):
                    if not all(_is_loopback(end.ip) for end in (each.laddr, each.raddr) if end):
                        found.append(f"{process.name()} ({process.pid}): {each.laddr} {each.raddr} {each.status}")
        return found


def inherited() -> dict[str, str]:
    """This process's environment, less whatever points at another Ray, MLflow, S3 or database."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "MLFLOW_", "AWS_", "PG"))}
    return kept | NO_TELEMETRY | {"AWS_EC2_METADATA_DISABLED": "true"}


def program(name: str, advice: str, *folders: Path) -> Path:
    found = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), *map(str, folders)]))
    if found is None:
        raise MissingProgramError(f"`{name}` is not on PATH. {advice}")
    return Path(found).resolve()


def private(path: str, flags: int) -> int:
    """An `opener` for files that only their owner may read."""
    return os.open(path, flags, 0o600)


def free_port() -> int:
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind((HOST, _untried_ports.pop()))
            return probe.getsockname()[1]


def answers(port: int, path: str) -> bool:
    try:
        with closing(HTTPConnection(HOST, port, timeout=10)) as connection:
            connection.request("GET", path)
            return connection.getresponse().status == 200
    except (OSError, HTTPException):
        return False


def _is_loopback(text: str) -> bool:
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback
