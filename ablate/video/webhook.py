"""Posts events from a thread of its own, so that a slow or dead receiver never holds up counting."""

import base64
import http.client
import json
import queue
import threading
import urllib.request
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from ..errors import InputError
from .addresses import shown

TIMEOUT = 5.0  # seconds, for a request
LAST_WAIT = 3.0  # and for the events that are left at the end
PAUSES = (0, 1, 4)  # seconds before each try
BACKLOG = 1000


class _NoRedirect(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any) -> None:
        """urllib would turn the POST into a GET, and take the password along."""


class Webhook:
    def __init__(self, address: str) -> None:
        self._headers = {"Content-Type": "application/json"}
        try:
            parts = urlsplit(address)
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise InputError("a webhook's address looks like https://host/path, with any / or # in a password escaped.")
        if parts.username is not None:
            login = unquote(f"{parts.username}:{parts.password or ''}")
            self._headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        self._url, self.name = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl(), shown(address)
        self._events: queue.Queue[dict[str, Any] | None] = queue.Queue()
        self._given = self._delivered = 0
        self._thread: threading.Thread | None = None
        self._closed = threading.Event()

    def post(self, event: dict[str, Any]) -> None:
        """Returns at once. Past the backlog, the oldest event is dropped."""
        if self._thread is None:
            self._thread = threading.Thread(target=self._deliver, daemon=True)
            self._thread.start()
        if self._events.qsize() >= BACKLOG:
            with suppress(queue.Empty):
                self._events.get_nowait()
        self._given += 1
        self._events.put(event)

    def close(self) -> dict[str, Any]:
        if self._thread:
            self._events.put(None)
            self._thread.join(LAST_WAIT)
        self._closed.set()
        return {"address": self.name, "delivered": self._delivered, "failed": self._given - self._delivered}

    def _deliver(self) -> None:
        opener = urllib.request.build_opener(_NoRedirect)
        while event := self._events.get():
            for pause in PAUSES:
                if self._closed.wait(pause):
                    return
                with suppress(OSError, ValueError, http.client.HTTPException):
                    request = urllib.request.Request(self._url, json.dumps(event).encode(), self._headers)
                    opener.open(request, timeout=TIMEOUT).close()
                    self._delivered += 1
                    break
