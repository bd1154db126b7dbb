"""Real servers on loopback, from cluster/local_stack. A test that stops one starts it again before it ends."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest
from local_stack.s3_server import S3Server
from local_stack.server import MissingProgramError
from local_stack.stack import running_stack

from ablate.s3 import client


def lacking(reason):
    """`.ci/run` installs the servers, so there a missing one must not pass unnoticed."""
    (pytest.fail if os.environ.get("ABLATE_NEEDS_SERVERS") else pytest.skip)(reason)


@contextmanager
def folder_for_servers():
    """Not one of pytest's: under root, PostgreSQL runs as another user, who cannot enter those."""
    with tempfile.TemporaryDirectory(prefix="stack-") as folder:
        Path(folder).chmod(0o711)
        try:
            yield Path(folder)
        except MissingProgramError as error:
            lacking(str(error))


@pytest.fixture
def server_folder():
    with folder_for_servers() as folder:
        yield folder


@pytest.fixture(scope="session")
def s3_server():
    with folder_for_servers() as folder, S3Server(folder / "s3") as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    """The same, with its address and keys in this process's environment."""
    for name, value in s3_server.variables.items():
        monkeypatch.setenv(name, value)
    client.cache_clear()
    yield s3_server
    client.cache_clear()


@pytest.fixture(scope="module")
def stack():
    """What cluster/up.py starts. Clients need `stack.variables`."""
    with folder_for_servers() as folder, running_stack(folder) as running:
        yield running
        assert running.sockets_beyond_loopback() == []
