"""The `ensemble` and `export` keys of a study file. docs/ensembles.md and docs/bundles.md describe them."""

from typing import Annotated, Literal

from pydantic import Field

from ..recipe import Count, Fraction, Positive, Section

NumberFormat = Literal["fp32", "fp16", "int8"]


class Ensemble(Section):
    max_members: Annotated[Count, Field(le=32)] = 4
    max_latency_ms: Positive | None = None  # of all members together, per image
    iou: Fraction | None = None
    weights: tuple[Positive, ...] | None = None
    calibrate: bool = True
    augment: Annotated[int, Field(ge=0, le=32)] = 2  # the best trainings that are also tried mirrored, and at `scales`
    scales: Annotated[tuple[Annotated[float, Field(ge=0.25, le=4)], ...], Field(max_length=8)] = (0.8, 1.25)


class Export(Section):
    precision: NumberFormat = "fp32"
    max_loss: Fraction | None = None  # of AP, that a reduced precision may cost
