"""The live table of a running study. Where stderr is no terminal, it prints a line at each change."""

import time
from typing import Self

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar

from ..api.observer import Observer, TrainingRow
from .output import err, say
from .tables import duration, figure, new_table

MAX_ROWS = 16
LOG_SECONDS = 30


class TerminalObserver(Observer):
    def __init__(self) -> None:
        self._live = Live(console=err, auto_refresh=False, transient=True, redirect_stdout=False)
        self._reported: set[TrainingRow] = set()
        self._logged_at = time.monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def note(self, message: str) -> None:
        say(message)

    def warn(self, message: str) -> None:
        say(f"Note: {message}")

    def trainings(self, rows: list[TrainingRow], total: int, metric: str, seconds_left: float | None) -> None:
        ended = [row for row in rows if row.state not in ("waiting", "running")]
        fresh = [row for row in ended if row not in self._reported]
        self._reported.update(fresh)
        for count, row in enumerate(fresh, len(ended) - len(fresh) + 1):
            result = "" if row.score is None else f", {metric} {figure(row.score)}"
            result += f". {row.cause}" if row.cause else ""
            say(f"[{count}/{total}] {row.label}: {row.state} in {duration(row.seconds)}{result}")
        left = "" if seconds_left is None else f", about {duration(seconds_left)} left"
        status = f"{sum(row.fraction for row in rows) / max(total, 1):.0%} of {total} trainings{left}"
        running = sum(row.state == "running" for row in rows)
        status += f"; {running} running" + f", {total - len(ended) - running} waiting for room" * (
            total > len(ended) + running
        )
        if len(ended) == total:
            self._live.stop()
        elif err.is_terminal:
            self._live.start()
            self._live.update(self._table(rows, metric, status), refresh=True)
        elif time.monotonic() - self._logged_at > LOG_SECONDS:
            self._logged_at = time.monotonic()
            say(status)

    def _table(self, rows: list[TrainingRow], metric: str, status: str) -> Group:
        table = new_table("training", "state", "progress", ">time", f">{metric}")
        active = [row for state in ("running", "waiting") for row in rows if row.state == state]
        for row in active[:MAX_ROWS]:
            seconds = duration(row.seconds) if row.seconds else ""
            table.add_row(row.label, row.state, ProgressBar(1, row.fraction, width=20), seconds, figure(row.score))
        return Group(table, status)
