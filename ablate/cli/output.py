"""How commands print. Results go to stdout and all else to stderr; users' text is never read as markup."""

import json
from typing import Annotated, Any

import typer
from rich.console import Console

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else, on stdout.")]

out = Console(markup=False, emoji=False, highlight=False)
err = Console(markup=False, emoji=False, highlight=False, stderr=True)


def print_json(result: Any) -> None:
    print(json.dumps(result, indent=2, allow_nan=False), flush=True)


def printable(text: str) -> str:
    """Names come from files, and must not send commands to the terminal."""
    return "".join(character if character.isprintable() or character == "\n" else "?" for character in text)


def say(message: str) -> None:
    """One line on stderr, left for the terminal to wrap so that paths can be copied."""
    err.print(printable(message), soft_wrap=True)
