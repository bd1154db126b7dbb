"""The commands that take or make a study file: `run`, `plan`, `report` and `init`."""

import shlex
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from .following import conclude, watched
from .output import JsonFlag, err, print_json

Study = Annotated[str, typer.Argument(help="A study file, or the name of a shipped study.")]
Data = Annotated[str | None, typer.Option(metavar="PATH", help="The data set, in place of the study's own.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="A recipe key (train.epochs=2) or a study key (seeds=1)."),
]
Results = Annotated[
    str, typer.Option(metavar="DIR", help="A folder, or s3://BUCKET/FOLDER. Studies that share it share their work.")
]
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
    results: Results = "results",
    address: Address = None,
    keep_trainings: Keep = False,
    smoke_test: Annotated[
        bool, typer.Option("--smoke", help="Only try every arm for a few steps, and its export.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Train a study's variants, say what helped, and export the best. Run it again to resume or extend it.

    Example: ablate run quick --data path/to/dataset --set seeds=3
    """
    from ..api import running, smoke
    from ..study.study import parse_overrides
    from .summary import print_smoke

    settings = parse_overrides(overrides or [])
    command = smoke.smoke if smoke_test else partial(running.run, keep_trainings=keep_trainings)
    with watched() as observer:
        summary = command(study, data=data, set=settings, results=results, address=address, observer=observer)
    if smoke_test:
        print_json(summary) if as_json else print_smoke(summary)
        raise typer.Exit(int(any(trial["status"] != "ok" for trial in summary["trials"])))
    conclude(summary, results, as_json)


def plan(
    study: Study,
    data: Data = None,
    overrides: Overrides = None,
    results: Results = "results",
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


def report(
    study: Study,
    data: Data = None,
    overrides: Overrides = None,
    results: Results = "results",
    keep_trainings: Keep = False,
    as_json: JsonFlag = False,
) -> None:
    """Write report.html from the trials finished so far. `run` writes it too, at its end.

    Example: ablate report study.yaml
    """
    from ..api import running
    from ..study.study import parse_overrides

    settings = parse_overrides(overrides or [])
    with redirect_stdout(sys.stderr), err.status("Writing the report"):
        path = running.report(study, data=data, set=settings, results=results, keep_trainings=keep_trainings)
    print_json({"report": str(path)}) if as_json else print(path)


def init(
    data: Annotated[str, typer.Argument(help="A data set's folder or label file.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Where to write it.")] = Path(
        "study.yaml"
    ),
    as_json: JsonFlag = False,
) -> None:
    """Write a commented study file, fitted to a data set.

    Example: ablate init path/to/dataset -o shelves.yaml
    """
    from ..api import starter

    written = starter.init(data, output)
    print_json(written) if as_json else print(f"Wrote {output}. Next: ablate plan {shlex.quote(str(output))}")
