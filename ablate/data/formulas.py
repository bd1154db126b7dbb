"""Keeps text from running as a formula in a spreadsheet."""

import re

_FORMULA = re.compile(r"'*[=+\-@\t\r]")  # a cell that a spreadsheet would run, or one already defused


def defused(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def restored(cell: str) -> str:
    """Undoes `defused`."""
    return cell[1:] if cell[:1] == "'" and _FORMULA.match(cell) else cell
