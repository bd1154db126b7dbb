"""Describing a data set, and finding its problems."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..data.cache_home import cache_folder
from ..data.checks import trainable
from ..data.coco_export import write_coco
from ..data.contact_sheet import write_contact_sheet
from ..data.describing import describe
from ..data.facts import digest_of
from ..data.load import load_dataset
from ..data.sources import Source
from ..errors import InputError


def describe_data(
    data: str | Path | Sequence[Source], *, sheet: str | Path | None = None, coco: str | Path | None = None
) -> dict[str, Any]:
    """What `ablate data --json` prints. The contact sheet goes to the machine's cache unless `sheet` names a file."""
    dataset = load_dataset(data)
    try:
        problems, refusal = trainable(dataset).problems, None
    except InputError as error:
        problems, refusal = dataset.problems, str(error)
    if sheet is None:
        sheet = cache_folder("sheets") / f"{digest_of(ascii(dataset.images[0].path).encode())[:12]}.jpg"
    drawn = write_contact_sheet(dataset, Path(sheet))
    if coco is not None:
        write_coco(dataset, coco)
    return describe(dataset) | {
        "problems": [asdict(problem) for problem in problems],
        "not_trainable": refusal,
        "contact_sheet": str(sheet) if drawn else None,
        "coco": None if coco is None else str(coco),
    }
