"""`ablate ui`."""

import webbrowser
from contextlib import suppress
from typing import Annotated

import typer

from .output import JsonFlag, print_json, say
from .study import Results


def ui(
    results: Results = "results",
    port: Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1 only.")] = 5000,
    browser: Annotated[bool, typer.Option(help="Open it in a browser.")] = True,
    as_json: JsonFlag = False,
) -> None:
    """Open MLflow's interface on the recorded runs. Ctrl-C stops it.

    Example: ablate ui --results results
    """
    from ..api import ui as api

    def ready(url: str) -> None:
        print_json({"url": url}) if as_json else print(f"MLflow is at {url}", flush=True)
        if browser:
            webbrowser.open(url)

    say("Starting MLflow.")
    with suppress(KeyboardInterrupt):
        api.ui(results, port, ready)
