"""Finds trainers: ours and the user's alike, by entry point or as `module:Class`."""

import sys
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

from ..errors import InputError, suggest
from ..plugins import is_plugin, load_plugin, set_study_folder
from ..protocol import Trainer
from ..recipe import Recipe

ENTRY_POINTS = "ablate.trainers"


def search_folder(folder: Path) -> None:
    """Lets `module:Name` find the modules beside a study file. They come last, and so shadow no library."""
    set_study_folder(folder)
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


@cache
def load_trainer(name: str) -> Trainer:
    if is_plugin(name):
        found = load_plugin(name)
    else:
        installed = entry_points(group=ENTRY_POINTS)
        if name not in installed.names:
            raise InputError(
                f'unknown trainer "{name}". {suggest(name, installed.names)} Name your own as module:Class.'
            )
        found = installed[name].load()
    if not (isinstance(found, type) and issubclass(found, Trainer)):
        raise InputError(f'"{name}" is not a trainer. It must be a subclass of ablate.protocol.Trainer.')
    if found.__abstractmethods__ or not hasattr(found, "recipe"):
        missing = sorted(found.__abstractmethods__) or ["recipe"]
        raise InputError(f'the trainer "{name}" lacks {" and ".join(missing)}. See docs/trainers.md.')
    if extra := sorted(found.recipe.model_fields.keys() - Recipe.model_fields.keys()):
        raise InputError(
            f'the recipe of "{name}" adds the section "{extra[0]}", and no stage would know that it changed. '
            f"Put those settings in one of: {', '.join(Recipe.model_fields)}."
        )
    return found()
