"""The user's own code, named as `module:Name`."""

import pkgutil
import re
from pathlib import Path
from typing import Any

from .errors import InputError

PLUGIN_PATTERN = r"^[A-Za-z_][\w.]*:[A-Za-z_][\w.]*$"

_study_folder: list[Path] = []


def set_study_folder(folder: Path) -> None:
    _study_folder[:] = [folder]


def study_folder() -> Path:
    """The folder of the study that this process is working on; outside a study, the current one."""
    return _study_folder[0] if _study_folder else Path.cwd()


def is_plugin(name: object) -> bool:
    return isinstance(name, str) and re.match(PLUGIN_PATTERN, name) is not None


def load_plugin(name: str) -> Any:
    """Imports `module:Name`. A study puts its own folder on the path, on the driver and on workers."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f'Cannot load "{name}": {error}. Put the module beside the study file, or install it.'
        ) from error
