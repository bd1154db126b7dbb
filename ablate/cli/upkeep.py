"""The commands that look after a results folder: `status` and `clean`."""

import time
from collections.abc import Callable
from typing import Annotated, Any

import typer

from .output import JsonFlag, err, out, print_json, printable
from .study import Results

STATES = {
    "lost": "silent: its driver was killed, or cannot reach the store. The same `ablate run` continues it",
    "interrupted": "interrupted. The same `ablate run` continues it",
}


def status(
    study: Annotated[str | None, typer.Argument(help="A study's name or file. Without it, all studies.")] = None,
    results: Results = "results",
    as_json: JsonFlag = False,
) -> None:
    """Show progress, failures and time left, from any machine that can read the results.

    Example: ablate status --results s3://bucket/results
    """
    from ..api import status

    found = status.status(study, results=results)
    if as_json:
        print_json(found)
        return
    for each in found["studies"]:
        _print_status(each)


def clean(
    results: Results = "results",
    forget: Annotated[
        list[str] | None, typer.Option(metavar="STUDY", help="Also free this study's trainings. Its report stays.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would be freed.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Free the trainings, checkpoints and detections that no study's last run needs.

    Example: ablate clean --dry-run
    """
    from rich.filesize import decimal

    from ..api import cleaning

    with err.status("Cleaning"):
        done = cleaning.clean(results=results, forget=forget or (), dry_run=dry_run)
    if as_json:
        print_json(done)
        return
    parts = ", ".join(f"{kind} {decimal(size)}" for kind, size in done["freed"].items())
    print(f"{'Would free' if dry_run else 'Freed'} {decimal(done['freed_bytes'])}{f' ({parts})' * bool(parts)}.")
    print(printable(f"Kept {decimal(done['kept_bytes'])} for: {', '.join(done['studies']) or 'no study'}."))


def _print_status(study: dict[str, Any]) -> None:
    from .tables import duration, figure, new_table

    counts = ", ".join(f"{count} {state}" for state, count in study["trainings"].items() if count)
    left = "" if study["seconds_left"] is None else f", about {duration(study['seconds_left'])} left"
    seen = f"driver {study['driver']}, {duration(max(0, time.time() - study['updated_at']))} ago"
    lines = [
        f"{study['name']}: {STATES.get(study['state'], study['state'])} ({seen})",
        f"  {study['fraction']:.0%}{left}. Trainings: {counts or 'none yet'}. {study['step']}".rstrip(),
        *(f"  {row['label']}: {row['cause']}" for row in study["failures"]),
    ]
    print(printable("\n".join(lines)))
    if study["state"] == "running" and study["running"]:
        table = new_table("running", ">progress", ">time", ">score")
        for row in study["running"]:
            table.add_row(
                printable(row["label"]), f"{row['fraction']:.0%}", duration(row["seconds"]), figure(row["score"])
            )
        out.print(table)


COMMANDS: list[Callable[..., None]] = [status, clean]
