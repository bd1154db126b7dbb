"""From what the user gives as `--results` to a store."""

from pathlib import Path

from ..errors import InputError
from ..s3 import is_s3
from .store import Store


def open_store(results: str | Path) -> Store:
    if is_s3(results):
        store = Store(results).within("store")
        store.medium.listing("studies")  # with no waiting, so that a wrong address or key is told at once
        return store
    results = Path(results)
    if results.parts[:1] and results.parts[0].endswith(":") and not results.drive:
        raise InputError(f"--results {results.parts[0]}//: results go in a folder, or in s3://BUCKET/FOLDER.")
    if results.exists() and not results.is_dir():
        raise InputError(f"--results {results}: that is a file. Give a folder.")
    return Store(results.expanduser().resolve() / "store")
