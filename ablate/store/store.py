"""Stage outputs by name, in a folder or in S3. A name is a relative path, so the store can be moved."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import platformdirs

from .. import s3
from ..boxes.detections import Array
from ..outages import patiently
from . import files
from .folder import Folder
from .medium import Listed, Medium

LOCK = ".lock"


class Store:
    """Every call waits while the disk is full or the store is out of reach."""

    def __init__(self, place: Path | str | Medium) -> None:
        if isinstance(place, Path | str):
            place = _bucket(place) if s3.is_s3(place) else Folder(Path(place))
        self.medium: Medium = place

    @property
    def address(self) -> str:
        return self.medium.address

    @property
    def is_remote(self) -> bool:
        return s3.is_s3(self.address)

    @property
    def results(self) -> "Store":
        """The results folder that holds this store."""
        return Store(self.medium.parent())

    @property
    def local_results(self) -> Path:
        """The results folder. For S3, the folder on this machine where reports and bundles are put together."""
        if not self.is_remote:
            return Path(self.address).parent
        return platformdirs.user_data_path("ablate").joinpath("s3", *s3.split(self.results.address))

    def within(self, folder: str) -> "Store":
        return Store(self.medium.child(folder))

    def has(self, name: str) -> bool:
        return patiently(lambda: self.medium.has(name))

    def read(self, name: str) -> bytes:
        return patiently(lambda: self.medium.read(name))

    def write(self, name: str, content: bytes) -> None:
        patiently(lambda: self.medium.write(name, content))

    def listing(self, folder: str = "") -> dict[str, Listed]:
        """Every file below `folder`, by its name in the store."""
        return patiently(lambda: self.medium.listing(folder))

    def names(self, folder: str = "") -> list[str]:
        """Of the whole files below `folder`, sorted."""
        return sorted(name for name in self.listing(folder) if not (name.endswith(LOCK) or files.PARTIAL in name))

    def remove(self, name: str) -> None:
        patiently(lambda: self.medium.remove(name))

    def lock(self, name: str, *, wait: bool = True) -> AbstractContextManager[object]:
        """Held by one process at a time, and freed when that one dies. Without `wait`, raises `BusyError`."""
        return self.medium.lock(name + LOCK, wait)

    def get(self, name: str) -> dict[str, Any] | None:
        try:
            return files.decode_json(self.read(name), self._place(name))
        except FileNotFoundError:
            return None

    def put(self, name: str, document: Mapping[str, Any]) -> None:
        self.write(name, files.encode_json(document))

    def get_arrays(self, name: str) -> dict[str, Array]:
        return files.decode_arrays(self.read(name), self._place(name))

    def put_arrays(self, name: str, arrays: Mapping[str, Array]) -> None:
        self.write(name, files.encode_arrays(arrays))

    def get_tensors(self, name: str) -> files.Tensors:
        return files.decode_tensors(self.read(name), self._place(name))

    def put_tensors(self, name: str, arrays: Mapping[str, Array], state: Mapping[str, Any] | None = None) -> None:
        self.write(name, files.encode_tensors(arrays, state))

    def _place(self, name: str) -> str:
        return f"{self.address}/{name}"


def _bucket(uri: Path | str) -> Medium:
    from .bucket import Bucket  # botocore takes a while to import

    return Bucket(*s3.split(uri))
