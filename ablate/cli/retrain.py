"""The commands for registered models."""

from collections.abc import Callable

COMMANDS: list[Callable[..., None]] = []
