"""MLflow's tracking server, and a PostgreSQL for it."""

import os
import pwd
import secrets
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from .s3_server import S3Server
from .server import HOST, Server, StackError, answers, free_port, inherited, private, program

DEBIAN = Path("/usr/lib/postgresql")  # keeps the server's programs off PATH


class Postgres(Server):
    """It refuses to run as root. For root it runs as `nobody`, who must then be able to reach the folder."""

    stop_signal = signal.SIGINT  # SIGTERM would wait for the clients to leave

    def __init__(self, folder: Path) -> None:
        advice = "Install PostgreSQL, for example with `apt-get install postgresql`."
        self._programs = program("initdb", advice, *sorted(DEBIAN.glob("*/bin"), reverse=True)).parent
        super().__init__(folder)
        self.port = free_port()
        self._client = [f"--host={HOST}", f"--port={self.port}", "--username=mlflow"]
        self._owner: dict[str, Any] = {}
        if not (folder / "password").exists():
            with open(folder / "password", "w", opener=private) as file:
                file.write(secrets.token_hex(20))
        self.password = (folder / "password").read_text()
        self.uri = f"postgresql+psycopg2://mlflow:{self.password}@{HOST}:{self.port}/postgres"
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self._owner = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for path in (folder, folder / "password"):
                os.chown(path, nobody.pw_uid, nobody.pw_gid, follow_symlinks=False)

    def launch(self) -> None:
        if not (self.folder / "data").exists():
            options = ["--username=mlflow", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8"]
            made = self._run("initdb", "--pgdata=data", "--no-locale", "--no-sync", *options)
            if made.returncode:
                raise StackError(f"PostgreSQL cannot set up {self.folder}: {made.stderr}")
        command = [self._programs / "postgres", "-D", "data", "-h", HOST, "-p", self.port, "-k", ""]
        self.spawn(command, {}, **self._owner)

    def ready(self) -> bool:
        return self._run("pg_isready", *self._client).returncode == 0

    def dump(self) -> str:
        """The whole database, as SQL."""
        done = self._run("pg_dump", *self._client, "postgres")
        done.check_returncode()
        return done.stdout

    def _run(self, name: str, *arguments: str) -> subprocess.CompletedProcess[str]:
        command, variables = [str(self._programs / name), *arguments], inherited() | {"PGPASSWORD": self.password}
        return subprocess.run(command, cwd=self.folder, env=variables, capture_output=True, text=True, **self._owner)


class MlflowServer(Server):
    """On SQLite and its own folder, but for the servers it is given. It relays artifacts: clients need only `url`."""

    def __init__(self, folder: Path, database: Postgres | None = None, artifacts: S3Server | None = None) -> None:
        super().__init__(folder)
        self.port = free_port()
        self.url = f"http://{HOST}:{self.port}"
        self.variables = {"MLFLOW_TRACKING_URI": self.url}
        self._settings = {  # not arguments, as every user of the machine can read those
            "MLFLOW_BACKEND_STORE_URI": database.uri if database else f"sqlite:///{folder}/mlflow.db",
            "MLFLOW_ARTIFACTS_DESTINATION": f"{artifacts.uri}/mlflow" if artifacts else str(folder / "artifacts"),
            "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            **(artifacts.variables if artifacts else {}),
        }

    def launch(self) -> None:
        options = ["--host", HOST, "--port", self.port, "--workers", 1, "--uvicorn-opts", "--log-level warning"]
        self.spawn([sys.executable, "-m", "mlflow", "server", *options], self._settings)

    def ready(self) -> bool:
        return answers(self.port, "/api/2.0/mlflow/experiments/search?max_results=1")
