"""The look of tables and figures in the terminal."""

from rich import box
from rich.table import Table


def new_table(*columns: str) -> Table:
    """A column whose name starts with `>` holds numbers, and is aligned right."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for column in columns:
        numeric = column.startswith(">")
        table.add_column(
            column.removeprefix(">"), justify="right" if numeric else "left", no_wrap=numeric, overflow="fold"
        )
    return table


def figure(value: float | None, spec: str = ".3f") -> str:
    return "" if value is None else format(value, spec)


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
