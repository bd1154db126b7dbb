"""What differs inside a Ray job, whose working folder is a temporary copy that each node unpacks for itself."""

import json
import os
from pathlib import Path

from ..errors import InputError

_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"
_UNPACKED = "working_dir_files"


def in_job() -> bool:
    return _CONFIG in os.environ


def job_variables() -> dict[str, str]:
    """Those that the job's own runtime environment sets. Ray refuses a second value."""
    return json.loads(os.environ.get(_CONFIG, "{}")).get("runtime_env", {}).get("env_vars", {})


def portable(folder: Path) -> Path:
    """Relative to the job's working folder, if it lies there."""
    parts = folder.parts
    return Path(*parts[parts.index(_UNPACKED) + 2 :]) if _UNPACKED in parts else folder


def refuse_temporary(path: Path, what: str, fix: str) -> None:
    path = path.expanduser()
    if in_job() and (not path.is_absolute() or "runtime_resources" in path.resolve().parts):
        raise InputError(f"{what} would lie in this Ray job's temporary folder, and be deleted with it. {fix}")
