"""The commands that improve a model: `retrain`, `rollback` and `distill`."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Annotated, Any

import typer

from .following import conclude, watched
from .output import JsonFlag, out, print_json, printable
from .study import Address, Data, Keep, Overrides, Results

Name = Annotated[str, typer.Argument(help="A registered model. A study registers its winner under its own name.")]
Tracking = Annotated[
    str | None, typer.Option("--mlflow", metavar="URI", help="Else MLFLOW_TRACKING_URI, else the results folder's.")
]


def retrain(
    name: Name,
    data: Annotated[
        list[str],
        typer.Option(metavar="PATH", help="A data set, a folder with one for each camera, or a YAML list of sources."),
    ],
    results: Results = "results",
    address: Address = None,
    mlflow: Tracking = None,
    overrides: Overrides = None,
    search: Annotated[int, typer.Option(metavar="N", help="Try this many learning rates, up to 8.")] = 1,
    margin: Annotated[
        float | None, typer.Option(help="What a camera may lose of the metric: 0.02, or 0.5 of a counting error.")
    ] = None,
    max_latency_ms: Annotated[float | None, typer.Option(help="In place of the limit of the champion's study.")] = None,
    retired: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A camera or a class that is gone from the data.")
    ] = None,
    settle: Annotated[float, typer.Option(metavar="SECONDS", help="Wait until no file has changed for so long.")] = 5.0,
    force: Annotated[bool, typer.Option("--force", help="Also on data that has been tried before.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Continue a champion on new or corrected labels, and promote the result only if it is better.

    Example: ablate retrain shelves --data path/to/cameras
    """
    from ..api import retraining
    from ..study.study import parse_overrides

    with watched() as observer:
        result = retraining.retrain(
            name,
            data,
            results=results,
            address=address,
            mlflow=mlflow,
            set=parse_overrides(overrides or []),
            search=search,
            margin=margin,
            max_latency_ms=max_latency_ms,
            retired=retired or (),
            settle=settle,
            force=force,
            observer=observer,
        )
    print_json(result) if as_json else _print_result(result)
    raise typer.Exit(int(result["failed"]))


def rollback(name: Name, results: Results = "results", mlflow: Tracking = None, as_json: JsonFlag = False) -> None:
    """Undo the last promotion. Run it again to go further back.

    Example: ablate rollback shelves
    """
    from ..api import retraining

    with redirect_stdout(sys.stderr):
        result = retraining.rollback(name, results=results, mlflow=mlflow)
    print_json(result) if as_json else _print_result(result)


def distill(
    study: Annotated[str, typer.Argument(help="The student's study: its recipe, and the labelled data.")],
    teacher: Annotated[str, typer.Option(metavar="MODEL", help="A bundle, or models:/NAME@champion.")],
    frames: Annotated[list[str], typer.Option(metavar="PATH", help="Unlabelled images or videos, or their folder.")],
    every: Annotated[float, typer.Option(metavar="SECONDS", help="A video gives one frame in so long.")] = 1.0,
    data: Data = None,
    overrides: Overrides = None,
    results: Results = "results",
    address: Address = None,
    trust_code: Annotated[bool, typer.Option("--trust-code", help="Import the code that the teacher names.")] = False,
    keep_trainings: Keep = False,
    as_json: JsonFlag = False,
) -> None:
    """Have a slow model label frames, and train a fast one with and without them.

    Example: ablate distill student.yaml --teacher results/shelves/model --frames path/to/videos
    """
    from ..api import distilling
    from ..study.study import parse_overrides

    with watched() as observer:
        summary = distilling.distill(
            study,
            teacher,
            frames,
            data=data,
            set=parse_overrides(overrides or []),
            results=results,
            address=address,
            every=every,
            trust_code=trust_code,
            keep_trainings=keep_trainings,
            observer=observer,
        )
    conclude(summary, results, as_json)


def _print_result(result: dict[str, Any]) -> None:
    from .tables import figure, new_table

    if gate := result["gate"]:
        table = new_table(f"held-out {gate['metric']}", ">images", ">champion", ">challenger", ">interval", "verdict")
        for row in filter(None, [gate["overall"], gate["earlier"], *gate["cameras"]]):
            interval = "" if row["low"] is None else f"{row['low']:+.3f} to {row['high']:+.3f}"
            figures = figure(row["champion"]), figure(row["challenger"]), interval
            table.add_row(printable(row["name"]), f"{row['images']:,}", *figures, row["verdict"])
        out.print(table)
    lines = [f"{result['outcome'].replace('_', ' ')}: {result['reason']}"]
    lines += [f"models:/{result['name']}@champion is version {result['champion']}."]
    lines += [f"Report: {result['report']}"] if result["report"] else []
    out.print(printable("\n".join(lines)), soft_wrap=True)


COMMANDS: list[Callable[..., None]] = [retrain, rollback, distill]
