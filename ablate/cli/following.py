"""What the commands that run a study share: its live table, its interruption, and its conclusion."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from .output import print_json, say

if TYPE_CHECKING:
    from .live import TerminalObserver


@contextmanager
def watched() -> Iterator["TerminalObserver"]:
    from .live import TerminalObserver

    try:
        with redirect_stdout(sys.stderr), TerminalObserver() as observer:
            yield observer
    except KeyboardInterrupt:
        say("Interrupted. The same command continues from the last finished epoch.")
        raise typer.Exit(130) from None


def conclude(summary: dict[str, Any], results: str, as_json: bool) -> None:
    from .summary import print_summary

    print_json(summary) if as_json else print_summary(summary, Path(results))
    if summary["best"] is None:
        causes = [trial["cause"] for trial in summary["trials"] if trial["status"] != "ok"]
        reasons = causes if len(causes) == len(summary["trials"]) else summary["notes"]
        say(f"Error: there is nothing to ship. {''.join(reasons[-1:])}")
    if "export_error" in summary:
        say(f"Error: the export failed. {summary['export_error']}")
    raise typer.Exit(int(summary["best"] is None or "export_error" in summary))
