"""The study that is timed beside the stock stack's."""

from pathlib import Path

import yaml
from side_by_side import DATA

GRID = {"optimizers": ["sgd", "adamw"], "sides": [256, 320], "ious": [0.4, 0.5, 0.6]}


def write_study(
    folder: Path, base: dict[str, object], data: Path = DATA / "shelves", sides: list = GRID["sides"], seeds: int = 1
) -> Path:
    """All else is left at its default, so it also measures latency, exports, registers and writes a report."""
    factors = dict(
        zip(("train.optimizer", "input.size", "suppress.iou"), (GRID | {"sides": sides}).values(), strict=True)
    )
    study = {"name": "shelves", "data": str(data), "base": base, "factors": factors, "seeds": seeds}
    (path := folder / "study.yaml").write_text(yaml.safe_dump(study, sort_keys=False))
    return path
