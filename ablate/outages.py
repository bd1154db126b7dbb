"""Waiting for storage that is full or out of reach."""

import logging
import os
import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

WAIT_VARIABLE = "ABLATE_STORE_WAIT"
WAIT_SECONDS = 900
MAX_PAUSE_SECONDS = 5


class OutageError(OSError):
    """The storage is full or out of reach. That may pass."""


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
