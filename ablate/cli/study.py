"""`ablate run` and `ablate plan`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from .output import JsonFlag, print_json, say

Study = Annotated[str, typer.Argument(help="A study file, or the name of a shipped study.")]
Data = Annotated[str | None, typer.Option(metavar="PATH", help="The data set, in place of the study's own.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="A recipe key (train.epochs=2) or a study key (seeds=1)."),
]
Results = Annotated[Path, typer.Option(metavar="DIR", help="Studies that share this folder share their work.")]
Address = Annotated[
    str | None, typer.Option(metavar="RAY", help="A Ray cluster. Without it, Ray runs on this machine.")
]
Keep = Annotated[
    bool, typer.Option("--keep-trainings", help="Reuse trainings across a code change that you know to be harmless.")
]


def run(
    study: Study,
    data: Data = None,
    overrides: Overrides = None,
    results: Results = Path("results"),
    address: Address = None,
    keep_trainings: Keep = False,
    as_json: JsonFlag = False,
) -> None:
    """Train a study's variants, say what helped, and export the best. Run it again to resume or extend it.

    Example: ablate run quick --data path/to/dataset --set seeds=3
    """
    from ..api import running
    from ..study.study import parse_overrides
    from .live import TerminalObserver
    from .summary import print_summary

    settings = parse_overrides(overrides or [])
    try:
        with redirect_stdout(sys.stderr), TerminalObserver() as observer:
            summary = running.run(
                study,
                data=data,
                set=settings,
                results=results,
                address=address,
                keep_trainings=keep_trainings,
                observer=observer,
            )
    except KeyboardInterrupt:
        say("Interrupted. The same command continues from the last finished epoch.")
        raise typer.Exit(130) from None
    print_json(summary) if as_json else print_summary(summary, results)
    if summary["best"] is None:
        say(f"Error: no trial succeeded. {summary['trials'][0]['cause']}")
    if "export_error" in summary:
        say(f"Error: the export failed. {summary['export_error']}")
    raise typer.Exit(int(summary["best"] is None or "export_error" in summary))


def plan(
    study: Study,
    data: Data = None,
    overrides: Overrides = None,
    results: Results = Path("results"),
    address: Address = None,
    keep_trainings: Keep = False,
    as_json: JsonFlag = False,
) -> None:
    """Check a study, and show what would run and why. Trains nothing.

    Example: ablate plan study.yaml --set train.epochs=8
    """
    from ..api import planning
    from ..study.study import parse_overrides
    from .summary import print_plan

    settings = parse_overrides(overrides or [])
    with redirect_stdout(sys.stderr):
        made = planning.plan(
            study, data=data, set=settings, results=results, address=address, keep_trainings=keep_trainings
        )
    print_json(made) if as_json else print_plan(made)
