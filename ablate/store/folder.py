"""A store in a folder, local or mounted."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from filelock import FileLock, Timeout

from ..outages import OutageError, patiently
from .files import write_bytes
from .medium import BusyError, Listed

_PASSING = {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN, errno.EHOSTDOWN}


@dataclass(unsafe_hash=True)
class Folder:
    root: Path
    _seen: bool = field(default=False, compare=False)  # once the folder has been there, its absence is a lost mount

    @property
    def address(self) -> str:
        return str(self.root)

    def parent(self) -> "Folder":
        return Folder(self.root.parent)

    def child(self, name: str) -> "Folder":
        return Folder(self.root / name)

    def has(self, name: str) -> bool:
        with self._reaching():
            return (self.root / name).exists()

    def read(self, name: str) -> bytes:
        with self._reaching():
            return (self.root / name).read_bytes()

    def write(self, name: str, content: bytes) -> None:
        with self._reaching():
            write_bytes(self.root / name, content)

    def listing(self, folder: str) -> dict[str, Listed]:
        found = {}
        with self._reaching():
            for parent, _, files in os.walk(self.root / folder, onerror=_raise_unless_missing):
                for path in (Path(parent, file) for file in files):
                    with suppress(FileNotFoundError):  # another process got there first
                        facts = path.stat()
                        found[path.relative_to(self.root).as_posix()] = Listed(facts.st_size, facts.st_mtime)
        return found

    def remove(self, name: str) -> None:
        with self._reaching():
            (self.root / name).unlink(missing_ok=True)

    def tidy(self) -> None:
        for folder in sorted(self.root.glob("*/**/"), reverse=True):
            with suppress(OSError):  # not empty
                folder.rmdir()

    @contextmanager
    def lock(self, name: str, wait: bool) -> Iterator[None]:
        """The system frees it when its process dies."""
        path = self.root / name
        lock = FileLock(path)

        def acquire() -> None:
            with self._reaching():
                path.parent.mkdir(parents=True, exist_ok=True)
                lock.acquire(blocking=wait)

        try:
            patiently(acquire)
        except Timeout:
            raise BusyError(name) from None
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            self._require_root()  # or a write would start a second store on the bare mount point
            try:
                yield
            finally:
                self._require_root()
        except OSError as error:
            if error.errno in _PASSING:
                raise OutageError(f"{self.root}: {error.strerror}.") from error
            raise

    def _require_root(self) -> None:
        present = self.root.is_dir()
        if self._seen and not present:
            raise OutageError(f"{self.root} is no longer there.")
        self._seen = present


def _raise_unless_missing(error: OSError) -> None:
    if not isinstance(error, FileNotFoundError):
        raise error
