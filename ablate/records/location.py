"""Where a study's MLflow runs go."""

import os
from pathlib import Path

SQLITE = "sqlite:///"


def tracking_uri(results: Path, configured: str | None = None, folder: Path | None = None) -> str:
    """The study's own, else MLFLOW_TRACKING_URI, else a database in the results folder. SQLite paths are absolute."""
    uri = configured or os.environ.get("MLFLOW_TRACKING_URI") or f"{SQLITE}{results.resolve() / 'mlflow.db'}"
    if path := sqlite_path(uri):
        return f"{SQLITE}{((folder if configured and folder else Path()) / path).resolve()}"
    return uri


def sqlite_path(uri: str) -> Path | None:
    return Path(uri.removeprefix(SQLITE)) if uri.startswith(SQLITE) else None
