"""The user's own code, named as `module:Name`."""

import pkgutil
import re
from typing import Any

from .errors import InputError

PLUGIN_PATTERN = r"^[A-Za-z_][\w.]*:[A-Za-z_][\w.]*$"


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
