"""A store in S3."""

import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from .. import s3
from ..errors import InputError
from ..outages import patiently
from .medium import BusyError, Listed

RENEW_SECONDS = 3
POLL_SECONDS = 0.5
STALE_POLLS = 40  # a lease that looks the same this often has lost its holder; counting needs no shared clock


@dataclass(frozen=True)
class Bucket:
    bucket: str
    prefix: str

    @property
    def address(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}".rstrip("/")

    def parent(self) -> "Bucket":
        return Bucket(self.bucket, self.prefix.rpartition("/")[0])

    def child(self, name: str) -> "Bucket":
        return Bucket(self.bucket, self._key(name))

    def has(self, name: str) -> bool:
        return self._version(name) is not None

    def read(self, name: str) -> bytes:
        with self._reaching(name):
            return s3.client().get_object(Bucket=self.bucket, Key=self._key(name))["Body"].read()

    def write(self, name: str, content: bytes) -> None:
        self._put(name, content)

    def listing(self, folder: str) -> dict[str, Listed]:
        with self._reaching(folder):
            found = list(s3.objects(self.bucket, f"{self._key(folder)}/".lstrip("/")))
        if not found:  # SeaweedFS lists nothing while it shuts down, but then fails any other request
            self.has(f"{folder}/any".lstrip("/"))
        return {
            each["Key"].removeprefix(self.prefix).lstrip("/"): Listed(each["Size"], each["LastModified"].timestamp())
            for each in found
        }

    def remove(self, name: str) -> None:
        with self._reaching(name):
            s3.client().delete_object(Bucket=self.bucket, Key=self._key(name))

    def tidy(self) -> None:
        """S3 has no folders."""

    @contextmanager
    def lock(self, name: str, wait: bool) -> Iterator[None]:
        """A lease: an object made by a conditional write, which its holder keeps rewriting."""
        holder, released = uuid.uuid4().hex, threading.Event()
        self._acquire(name, holder, wait)
        renewing = threading.Thread(target=self._renew, args=(name, holder, released), daemon=True)
        renewing.start()
        try:
            yield
        finally:
            released.set()
            renewing.join()
            with suppress(OSError, InputError):  # left behind, it expires
                if self._lease(name)[0] == holder:
                    self.remove(name)

    def _acquire(self, name: str, holder: str, wait: bool) -> None:
        watched, polls = None, 0
        while True:
            owner, version = patiently(lambda: self._lease(name))
            if owner == holder:  # read back, since the answer to our write may have been lost
                return
            if watched and version and version != watched and not wait:
                raise BusyError(name)
            watched, polls = version, polls + 1 if version == watched else 0
            if version is None or polls >= STALE_POLLS:
                patiently(lambda: self._claim(name, holder, watched))  # noqa: B023 (called at once)
            else:
                time.sleep(POLL_SECONDS)

    def _renew(self, name: str, holder: str, released: threading.Event) -> None:
        warned = False
        while not released.wait(RENEW_SECONDS):
            with suppress(OSError, InputError):  # keys expire, and are renewed
                owner, version = self._lease(name)
                if owner in (holder, None):
                    self._claim(name, holder, version)
                elif not warned:
                    warned = True
                    logging.getLogger("ablate").warning(f"{self.address}/{name}: another process took over this lock.")

    def _claim(self, name: str, holder: str, version: str | None) -> None:
        condition = {"IfMatch": version} if version else {"IfNoneMatch": "*"}
        with suppress(FileExistsError, FileNotFoundError):  # another got there first
            self._put(name, f"{holder} {uuid.uuid4().hex}".encode(), **condition)

    def _lease(self, name: str) -> tuple[str | None, str | None]:
        """Its holder and its version."""
        with suppress(FileNotFoundError), self._reaching(name):
            found = s3.client().get_object(Bucket=self.bucket, Key=self._key(name))
            return found["Body"].read().decode().partition(" ")[0], found["ETag"]
        return None, None

    def _version(self, name: str) -> str | None:
        with suppress(FileNotFoundError), self._reaching(name):
            return s3.client().head_object(Bucket=self.bucket, Key=self._key(name))["ETag"]
        return None

    def _put(self, name: str, content: bytes, **condition: Any) -> None:
        with self._reaching(name):
            s3.client().put_object(Bucket=self.bucket, Key=self._key(name), Body=content, **condition)

    def _key(self, name: str) -> str:
        return f"{self.prefix}/{name}".strip("/")

    def _reaching(self, name: str) -> AbstractContextManager[None]:
        return s3.reaching(self.address, name)
