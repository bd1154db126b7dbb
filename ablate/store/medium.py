"""What a store lies on."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol, Self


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

    def tidy(self) -> None:
        """Removes empty folders. Nobody else may be writing."""

    def lock(self, name: str, wait: bool) -> AbstractContextManager[object]: ...
