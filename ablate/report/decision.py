"""Writes the report of one decision about a registered model."""

from pathlib import Path
from typing import Any

from ..store.files import write_bytes, write_json
from .page import environment


def write_decision(decision: dict[str, Any], folder: Path) -> tuple[Path, Path]:
    """The page, and the same as JSON."""
    page, document = folder / "decision.html", folder / "decision.json"
    write_bytes(page, environment().get_template("decision.jinja").render(decision).encode(errors="replace"))
    write_json(document, decision)
    return page, document
