"""The errors that users see without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message gives the file, the place, the cause and the fix; commands exit 2."""


class SettingError(InputError):
    """A recipe value that cannot work. The planner adds the place in the study file that set `key`."""

    def __init__(self, key: str, cause: str) -> None:
        super().__init__(key, cause)
        self.key, self.cause = key, cause

    def __str__(self) -> str:
        return f"{self.key}: {self.cause}"


class ExportError(RuntimeError):
    """The exported model does not give the boxes that its trial gave."""


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists them all."""
    names = sorted(known)
    nearest = get_close_matches(name, names, n=1)
    return f'Did you mean "{nearest[0]}"?' if nearest else f"Choose from: {', '.join(names)}."
