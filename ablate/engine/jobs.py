"""A Ray cluster's job server."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from queue import Empty, Queue
from threading import Thread
from typing import Any

from ..errors import InputError
from ..privacy import silence_telemetry, without_credentials
from .cluster import environment

ADDRESS_VARIABLES = ("RAY_API_SERVER_ADDRESS", "RAY_ADDRESS")
RECONNECT_SECONDS = 600
POLL_SECONDS = 1
SILENCE_SECONDS = 60
INTERRUPTED = 130


@dataclass(frozen=True)
class Ending:
    status: str  # succeeded, failed or stopped
    exit_code: int
    cause: str = ""  # Ray's words, where the driver did not end by itself


class JobServer:
    """Ray's client finds the token by itself, and sends it in a header."""

    def __init__(self, address: str | None) -> None:
        address = address or next(filter(None, map(os.environ.get, ADDRESS_VARIABLES)), "")
        self.address = without_credentials(address)
        if not address.startswith(("http://", "https://")):
            problem = f"{self.address} is not a job server's address" if address else "No cluster is named"
            raise InputError(f"{problem}. Pass that of Ray's dashboard, such as --address http://HEAD:8265.")
        silence_telemetry()
        from ray.job_submission import JobSubmissionClient

        for name in ("ray", "ray.dashboard.modules.dashboard_sdk", "ray.dashboard.modules.job.sdk"):
            logging.getLogger(name).setLevel(logging.ERROR)
        with self._explained(), environment({ADDRESS_VARIABLES[0]: address}):  # in Ray, the variable beats the argument
            self._client = JobSubmissionClient(address)

    def submit(self, job: str, command: str, runtime_env: dict[str, Any]) -> None:
        with self._explained():
            self._client.submit_job(entrypoint=command, submission_id=job, runtime_env=runtime_env)

    def stop(self, job: str) -> None:
        with self._explained():
            self._client.stop_job(job)

    def follow(self, job: str, show: Callable[[str], None]) -> Ending:
        """Shows the log as it grows. A broken connection is made again, and nothing is shown twice."""
        shown, heard_at = 0, time.monotonic()
        while time.monotonic() - heard_at < RECONNECT_SECONDS:
            position = 0
            for text in self._log(job):
                if fresh := text[max(0, shown - position) :]:
                    show(fresh)
                position, heard_at = position + len(text), time.monotonic()
                shown = max(shown, position)
            if ending := self._ending(job):
                with suppress(OSError, RuntimeError):  # the last lines, had the connection just broken
                    show(self._client.get_job_logs(job)[shown:])
                return ending
            time.sleep(POLL_SECONDS)
        raise InputError(f"{self.address} has stopped answering. The job {job} may still be running.")

    def _log(self, job: str) -> Iterator[str]:
        """From its start, until the job or the connection ends. An empty piece means a silence."""
        pieces: Queue[str | None] = Queue()

        async def read() -> None:
            with suppress(Exception):  # whatever broke, the caller asks for the job's status next
                async for text in self._client.tail_job_logs(job):
                    pieces.put(text)
            pieces.put(None)

        Thread(target=asyncio.run, args=[read()], daemon=True).start()  # a notebook's own thread has a loop already
        while True:
            try:
                piece = pieces.get(timeout=SILENCE_SECONDS)
            except Empty:
                piece = None if self._ending(job) else ""  # a sleeping laptop's connection never reports its end
            if piece is None:
                return
            yield piece

    def _ending(self, job: str) -> Ending | None:
        """None while the job runs, or the server is out of reach."""
        with self._explained():
            try:
                info = self._client.get_job_info(job)
            except (OSError, RuntimeError):
                return None
        status, code = info.status.value.lower(), info.driver_exit_code or 0
        if not info.status.is_terminal():
            return None
        if status == "stopped":
            return Ending(status, INTERRUPTED)
        if status == "failed" and not code:
            return Ending(status, 1, without_credentials(info.message or ""))
        return Ending(status, 128 - code if code < 0 else code)  # a signal, as a shell reports it

    @contextmanager
    def _explained(self) -> Iterator[None]:
        from ray.exceptions import AuthenticationError

        try:
            yield
        except AuthenticationError:
            raise InputError(
                f"{self.address} does not accept this machine's Ray token, or there is none. Put the cluster's in "
                "RAY_AUTH_TOKEN, or in the file that RAY_AUTH_TOKEN_PATH names. If it uses none, set "
                "RAY_AUTH_MODE=disabled."
            ) from None
        except ConnectionError:
            raise InputError(f"{self.address}: no job server answers there. Is the cluster up?") from None
        except (OSError, RuntimeError, ValueError, TypeError) as error:
            raise InputError(without_credentials(f"{self.address}: Ray refuses: {error}")) from None
