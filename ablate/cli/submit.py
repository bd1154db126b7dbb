"""`ablate submit`."""

import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from .output import JsonFlag, print_json, printable, say
from .study import Overrides


def submit(
    study: Annotated[
        str, typer.Argument(help="A study file, a shipped study's name or, with --retrain, a registered model's.")
    ],
    options: Annotated[
        list[str] | None,
        typer.Argument(metavar="[-- OPTIONS]", help="Further options of `run` or `retrain`, passed on as they are."),
    ] = None,
    address: Annotated[
        str | None, typer.Option(metavar="URL", help="Ray's dashboard. Without it, RAY_API_SERVER_ADDRESS.")
    ] = None,
    retrain: Annotated[bool, typer.Option("--retrain", help="Run `ablate retrain` in place of `ablate run`.")] = False,
    data: Annotated[list[str] | None, typer.Option(metavar="PATH", help="In S3, or on a shared path.")] = None,
    overrides: Overrides = None,
    results: Annotated[str, typer.Option(metavar="DIR", help="In S3, or on a shared path.")] = "results",
    include: Annotated[
        list[Path] | None, typer.Option(metavar="PATH", help="A file or folder beside the study that your code reads.")
    ] = None,
    runtime_env: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A Ray runtime environment, such as cluster/runtime_env.yaml.")
    ] = None,
    no_wait: Annotated[bool, typer.Option("--no-wait", help="Return at once, and leave the job running.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run a study on a Ray cluster, with this machine's code. Shows the job's log, and exits with its status.

    Ctrl-C stops the job, and the same command continues it.

    Example: ablate submit study.yaml --address http://head:8265 --results s3://bucket/results
    """
    from ..api import submitting
    from ..study.study import parse_overrides

    def show(text: str) -> None:
        print(printable(text.expandtabs()), end="", file=sys.stderr if as_json else sys.stdout, flush=True)

    try:
        job = submitting.submit(
            study,
            address=address,
            retrain=retrain,
            data=data or (),
            set=parse_overrides(overrides or []),
            results=results,
            options=options or (),
            include=include or (),
            runtime_env=runtime_env,
            wait=not no_wait,
            as_json=as_json,
            show=show,
        )
    except KeyboardInterrupt:
        say("Interrupted. The same command continues from the last finished epoch.")
        raise typer.Exit(130) from None
    if as_json:
        print_json(job)
    elif no_wait:
        print(job["job"])
        say(f"Submitted. For its log: ray job logs --follow --address {shlex.quote(job['address'])} {job['job']}")
    if job["exit_code"]:
        say(f"The job {job['job']} {'was stopped' if job['status'] == 'stopped' else 'failed'}. {job['cause']}".strip())
    raise typer.Exit(job["exit_code"])


COMMANDS: list[Callable[..., None]] = [submit]
