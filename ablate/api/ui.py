"""`ablate ui`: MLflow's interface on a results folder."""

from collections.abc import Callable
from pathlib import Path

from ..errors import InputError
from ..privacy import without_credentials
from ..records.location import sqlite_path, tracking_uri
from ..records.moving import follow_move
from ..records.server import landing_page, serve
from ..store.location import open_store


def ui(results: str | Path, port: int, on_ready: Callable[[str], None]) -> None:
    """Serves until interrupted. Where the runs are on a server already, `on_ready` just gets its address."""
    uri = tracking_uri(open_store(results).local_results)
    if uri.startswith(("http://", "https://")):
        on_ready(without_credentials(uri))
        return
    if (database := sqlite_path(uri)) and not database.exists():
        raise InputError(f"{database}: no runs yet. Run a study first, or point --results at its results folder.")
    if database:
        follow_move(database)
    with serve(uri, port) as server:
        on_ready(landing_page(port))
        server.wait()
