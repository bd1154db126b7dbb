"""The `ablate` command. Each command imports what it needs when it runs, so that `--help` is instant."""

import signal
import sys
from collections.abc import Callable
from typing import Annotated

import typer

from ..errors import InputError
from . import export, retrain, submit, upkeep, video
from .data import data
from .evaluate import evaluate
from .fuse import fuse
from .output import say
from .predict import predict
from .study import init, plan, report, run
from .ui import ui

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
commands: list[Callable[..., None]] = [init, data, plan, run, report, ui, predict, evaluate, fuse]
commands += [*export.COMMANDS, *submit.COMMANDS, *retrain.COMMANDS, *video.COMMANDS, *upkeep.COMMANDS]
for command in commands:
    app.command("eval" if command is evaluate else command.__name__)(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(version("ablate"))
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Find out which changes really help a detector, and ship the best.

    Example: ablate run quick --data path/to/dataset
    """


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a scheduler's stop is as clean as Ctrl-C
    try:
        app(prog_name="ablate")
    except InputError as error:
        say(f"Error: {error}")
        sys.exit(2)
    except ModuleNotFoundError as error:  # as on a camera box, which a bundle's requirements.txt set up
        say(f'Error: this needs the package "{error.name}". Install that, or the whole of ablate.')
        sys.exit(2)
    except OSError as error:
        say(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}")
        sys.exit(2)
