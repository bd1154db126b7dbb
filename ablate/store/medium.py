"""What a store lies on, and how it waits out an outage."""

import logging
import os
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol, Self, TypeVar

T = TypeVar("T")

WAIT_VARIABLE = "ABLATE_STORE_WAIT"
WAIT_SECONDS = 900
MAX_PAUSE_SECONDS = 5


class OutageError(OSError):
    """The store is full or out of reach. That may pass."""


class BusyError(RuntimeError):
    """Another process holds the lock."""


@dataclass(frozen=True)
class Listed:
    size: int  # bytes
    changed_at: float  # seconds since the epoch


class Medium(Protocol):
    """Bytes by name. A write is atomic. Any call may raise `OutageError`."""

    @property
    def address(self) -> str: ...

    def parent(self) -> Self: ...

    def child(self, name: str) -> Self: ...

    def has(self, name: str) -> bool: ...

    def read(self, name: str) -> bytes:
        """Raises `FileNotFoundError`."""

    def write(self, name: str, content: bytes) -> None: ...

    def listing(self, folder: str) -> dict[str, Listed]: ...

    def remove(self, name: str) -> None: ...

    def lock(self, name: str, wait: bool) -> AbstractContextManager[object]: ...


def patiently(action: Callable[[], T]) -> T:
    """Pausing costs less than failing: a training that waits here loses nothing."""
    started, pause = None, 0.1
    while True:
        try:
            return action()
        except OutageError as error:
            limit = float(os.environ.get(WAIT_VARIABLE) or WAIT_SECONDS)
            if started is None:
                started = time.monotonic()
                logging.getLogger("ablate").warning(f"{error} Waiting up to {limit:g} s for that to pass.")
            if time.monotonic() - started >= limit:
                raise
            time.sleep(pause)
            pause = min(2 * pause, MAX_PAUSE_SECONDS)
