#!/usr/bin/env python
"""Brings up Ray with its job server, MLflow on PostgreSQL, and S3, all on loopback. Ctrl-C takes them down."""

import argparse
import shlex
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout
from local_stack.server import StackError, private
from local_stack.stack import running_stack

READY = """\
Ray     {stack.ray.url}
MLflow  {stack.mlflow.url}
S3      {stack.s3.url}, with the bucket {stack.s3.uri}

The stack is up. In another terminal:
  source {variables}
  ablate submit demo --results {stack.s3.uri}/results"""


def serve(folder: Path, workers: int, cpus: int, gpus: int) -> None:
    variables = folder / "env"
    with running_stack(folder, workers=workers, cpus=cpus, gpus=gpus) as stack:
        try:
            with open(variables, "w", opener=private) as file:
                file.writelines(f"export {name}={shlex.quote(value)}\n" for name, value in stack.variables.items())
            print(READY.format(stack=stack, variables=shlex.quote(str(variables))), flush=True)
            while not (ended := [server for server in stack.servers if not server.running]):
                time.sleep(1)
            raise StackError(f"{ended[0].folder.name} has ended. {ended[0].last_words()}")
        finally:
            variables.unlink()


def interrupt(*_: object) -> None:
    """Only once, so that a second Ctrl-C leaves no server behind."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    raise KeyboardInterrupt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--folder", type=Path, default="local-stack", help="keeps the bucket, the database and logs")
    parser.add_argument("--workers", type=int, default=2, help="Ray nodes besides the head")
    parser.add_argument("--cpus", type=int, default=1, help="on each of them")
    parser.add_argument("--gpus", type=int, default=0, help="that each of them declares, present or not")
    options = parser.parse_args()
    folder = options.folder.resolve()
    if not folder.exists():
        folder.mkdir(mode=0o711, parents=True)
        (folder / ".gitignore").write_text("*\n")  # keeps the keys out of commits, and out of Ray's uploads
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, interrupt)
    try:
        with suppress(KeyboardInterrupt), FileLock(folder / "lock", timeout=0):
            serve(folder, options.workers, options.cpus, options.gpus)
    except Timeout:
        sys.exit(f"Error: a stack already runs in {folder}. Stop it, or give another --folder.")
    except StackError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
