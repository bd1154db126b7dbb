"""The `ensemble` and `export` keys of a study file."""

from typing import Annotated

from pydantic import Field

from ..recipe import Fraction, Positive, Section


class Ensemble(Section):
    max_members: Annotated[int, Field(ge=1, le=32)] = 4
    iou: Fraction | None = None
    weights: tuple[Positive, ...] | None = None


class Export(Section):
    pass
