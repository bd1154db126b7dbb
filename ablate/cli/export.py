"""`ablate export`."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import Annotated

import typer

from ..errors import ExportError
from .output import JsonFlag, print_json, say
from .study import Address, Data, Keep, Overrides, Results, Study


def export(
    study: Study,
    output: Annotated[
        str | None, typer.Option("--output", "-o", metavar="DIR", help="Also s3://. Without it, in the study's folder.")
    ] = None,
    trial: Annotated[int | None, typer.Option(help="This trial, by its index in summary.json.")] = None,
    where: Annotated[
        list[str] | None, typer.Option(metavar="FACTOR=LEVEL", help="The best trial with this level, or this seed.")
    ] = None,
    max_members: Annotated[int | None, typer.Option(help="The best with at most this many members.")] = None,
    max_latency_ms: Annotated[float | None, typer.Option(help="The best within this time per image.")] = None,
    fused: Annotated[bool, typer.Option("--fused", help="The fusion, also where it did not clearly win.")] = False,
    precision: Annotated[str | None, typer.Option(metavar="fp32|fp16|int8", help="Its loss is measured.")] = None,
    max_loss: Annotated[float | None, typer.Option(help="The AP that fp16 or int8 may cost, as in 0.01.")] = None,
    data: Data = None,
    overrides: Overrides = None,
    results: Results = "results",
    address: Address = None,
    keep_trainings: Keep = False,
    as_json: JsonFlag = False,
) -> None:
    """Export another trial of a study, or its best under another budget or precision. Trains nothing.

    Example: ablate export study.yaml --max-latency-ms 40 --precision int8 -o door-model
    """
    from ..api import exporting
    from ..study.study import parse_overrides
    from .summary import print_exported

    try:
        with redirect_stdout(sys.stderr):
            made = exporting.export(
                study,
                output,
                trial=trial,
                where={name: level for name, _, level in (each.partition("=") for each in where or [])},
                max_members=max_members,
                max_latency_ms=max_latency_ms,
                fused=fused,
                precision=precision,
                max_loss=max_loss,
                data=data,
                set=parse_overrides(overrides or []),
                results=results,
                address=address,
                keep_trainings=keep_trainings,
                note=say,
            )
    except ExportError as error:
        say(f"Error: the export failed. {error}")
        raise typer.Exit(1) from None
    print_json(made) if as_json else print_exported(made)


COMMANDS: list[Callable[..., None]] = [export]
