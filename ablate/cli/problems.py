"""Warnings about users' files, on stderr."""

from collections import defaultdict
from typing import Any

from .output import say

SHOWN = 3  # of one kind


def warn(problems: list[dict[str, Any]]) -> None:
    kinds = defaultdict(list)
    for problem in problems:
        kinds[problem["kind"]].append(problem)
    for found in kinds.values():
        for problem in found[:SHOWN]:
            place = problem["file"] + (f":{problem['line']}" if problem["line"] else "")
            say(f"Warning: {place}: {problem['message']}")
        if len(found) > SHOWN:
            say(f"  and {len(found) - SHOWN:,} more of this kind; --json lists them")
