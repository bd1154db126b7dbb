"""`ablate track` and `ablate queue`."""

from collections.abc import Callable

COMMANDS: list[Callable[..., None]] = []
