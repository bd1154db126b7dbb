"""The `ablate` command. Each command imports what it needs when it runs, so that `--help` is instant."""

import signal
import sys
from typing import Annotated

import typer

from ..errors import InputError
from .output import say
from .predict import predict
from .study import plan, run
from .ui import ui

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for name, command in {"run": run, "plan": plan, "predict": predict, "ui": ui}.items():
    app.command(name)(command)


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
    except OSError as error:
        say(f"Error: {error.filename}: {error.strerror}." if error.filename else f"Error: {error}")
        sys.exit(2)
