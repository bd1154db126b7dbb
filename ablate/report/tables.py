"""The effects and the recipes as CSV, Markdown and LaTeX. In each, the user's text stays text."""

import csv
import io
import re
from dataclasses import dataclass
from typing import Any

from ..data.formulas import defused
from ..study.factors import level_text
from .recipes import Recipes, shown_level

_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    **{mark: f"{{{mark}}}" for mark in "[]*"},  # after a line break they would be read as its options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", _one_line(text))


def _one_line(text: str) -> str:
    return "".join(mark if mark.isprintable() else " " for mark in text)


@dataclass(frozen=True)
class Table:
    columns: list[tuple[str, str]]  # a name, and the format of its numbers; none for a column of text or levels
    rows: list[list[Any]]

    def csv(self) -> str:
        """Numbers in full. Text is always quoted, so that no separator in it can start a cell."""

        def cell(value: Any) -> Any:
            if value is None or (isinstance(value, int | float) and not isinstance(value, bool)):
                return value
            return defused(level_text(value))

        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
        writer.writerows(map(cell, row) for row in [[name for name, _ in self.columns], *self.rows])
        return text.getvalue()

    def markdown(self) -> str:
        head, *body = ([markdown_text(cell) for cell in row] for row in self._texts())
        rule = ["--:" if spec else ":--" for _, spec in self.columns]
        return "".join(f"| {' | '.join(row)} |\n" for row in [head, rule, *body])

    def latex(self) -> str:
        escapes = str.maketrans(_LATEX)
        head, *body = (" & ".join(cell.translate(escapes) for cell in row) + r" \\" for row in self._texts())
        alignment = "".join("r" if spec else "l" for _, spec in self.columns)
        lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}"]
        return "\n".join(lines) + "\n"

    def _texts(self) -> list[list[str]]:
        def text(value: Any, spec: str) -> str:
            return _one_line("" if value is None else format(value, spec) if spec else shown_level(value))

        body = [[text(value, spec) for value, (_, spec) in zip(row, self.columns, strict=True)] for row in self.rows]
        return [[text(name, "") for name, _ in self.columns], *body]


def effects_table(summary: dict[str, Any]) -> Table:
    names = ("factor", "baseline", "level")
    figures = {"delta": "+.3f", "low": "+.3f", "high": "+.3f", "p": ".2g", "verdict": ""}
    costs = {"latency_ms": "+.1f", "train_seconds": "+.0f"}
    rows = [
        [
            *(" x ".join(map(level_text, effect[key])) if joint else effect[key] for key in names),
            *(effect[key] for key in figures),
            *(effect["cost"][key] for key in costs),
            effect["advice"],
        ]
        for joint, effects in enumerate([summary["effects"], summary["interactions"]])
        for effect in effects
    ]
    return Table(list((dict.fromkeys(names, "") | figures | costs | {"advice": ""}).items()), rows)


def recipes_table(recipes: Recipes) -> Table:
    metric = recipes.metric
    others = [name for name in ("ap", "ap50", "ap75", "mmr") if name != metric]
    columns = [
        ("recipe", "d"),
        *((factor, "") for factor in recipes.factors),
        ("seeds_ok", "d"),
        *((name, ".3f") for name in (metric, f"{metric}_sd", *others)),
        ("latency_ms", ".1f"),
        ("train_seconds", ".0f"),
        ("lost", ""),
    ]
    rows = [
        [
            row.number,
            *map(row.levels.get, recipes.factors),
            len(row.succeeded),
            row.mean(metric),
            row.spread(metric),
            *map(row.mean, others),
            row.latency_ms,
            row.train_seconds,
            row.lost,
        ]
        for row in recipes.rows
    ]
    return Table(columns, rows)
