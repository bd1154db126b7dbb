"""All the parts together."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .mlflow_server import MlflowServer, Postgres
from .ray_nodes import RayCluster
from .s3_server import S3Server
from .server import Server, StackError


@dataclass(frozen=True)
class Stack:
    s3: S3Server
    postgres: Postgres
    mlflow: MlflowServer
    ray: RayCluster

    @property
    def servers(self) -> list[Server]:
        return [self.s3, self.postgres, self.mlflow, *self.ray.servers]

    @property
    def variables(self) -> dict[str, str]:
        """A client's environment."""
        return {
            **self.s3.variables,
            **self.mlflow.variables,
            **self.ray.variables,
            "RAY_API_SERVER_ADDRESS": self.ray.url,
        }

    @property
    def credentials(self) -> list[str]:
        return [self.s3.secret, self.postgres.password, self.ray.token]

    def sockets_beyond_loopback(self) -> list[str]:
        return [found for server in self.servers for found in server.sockets_beyond_loopback()]


@contextmanager
def running_stack(folder: Path, **cluster: Any) -> Iterator[Stack]:
    """The bucket and the database lie in `folder`, and outlast the servers. `cluster` is passed to `RayCluster`."""
    s3, postgres = S3Server(folder / "s3"), Postgres(folder / "postgres")
    mlflow = MlflowServer(folder / "mlflow", postgres, s3)
    with ExitStack() as started:
        for server in (s3, postgres, mlflow):
            started.callback(server.stop)
        s3.launch()
        postgres.start()
        mlflow.launch()
        ray = started.enter_context(RayCluster(node_variables=s3.variables | mlflow.variables, **cluster))
        s3.start()
        mlflow.start()
        stack = Stack(s3, postgres, mlflow, ray)
        if exposed := stack.sockets_beyond_loopback():
            raise StackError("Stopping, since these sockets reach beyond loopback:\n" + "\n".join(exposed))
        yield stack
