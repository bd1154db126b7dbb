"""The settings that every trainer shares. A trainer subclasses `Recipe` and its sections to add its own.

Sections are divided by the stage that reads them: `input`, `model`, `loss` and `train` decide a training;
`predict`, `suppress` and `track` reuse its weights. `None` means "chosen for you" until `Trainer.resolve` has run,
and "irrelevant here" afterwards.
"""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints

from .plugins import PLUGIN_PATTERN

_UNITS = {"": 1, "s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hour": 3600}


def _as_seconds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    parts = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*(|s|sec|second|min|minute|h|hour)s?\s*", value)
    if not parts:
        raise ValueError("write seconds, or a time such as `30 s` or `2.5 min`")
    return float(parts[1]) * _UNITS[parts[2]]


def _both_sides(value: Any) -> Any:
    return (value, value) if type(value) is int else value


Fraction = Annotated[float, Field(ge=0, le=1)]
Positive = Annotated[float, Field(gt=0)]
Count = Annotated[int, Field(ge=1)]
Plugin = Annotated[str, StringConstraints(pattern=PLUGIN_PATTERN)]
_Side = Annotated[int, Field(ge=32, le=8192)]
_Cuts = Annotated[int, Field(ge=1, le=16)]
Seconds = Annotated[float, Field(ge=0, le=1e7), BeforeValidator(_as_seconds)]
_Moments = Annotated[float, Field(ge=0, le=10), BeforeValidator(_as_seconds)]
Size = Annotated[tuple[_Side, _Side], BeforeValidator(_both_sides)]  # width, height; one number is a square
Grid = Annotated[tuple[_Cuts, _Cuts], BeforeValidator(_both_sides)]  # columns, rows
Overlap = Annotated[float, Field(ge=0, le=0.5)]  # the strip that neighbouring tiles share, as a share of the frame
Precision = Literal["fp32", "bf16", "fp16"]

TRAINING_SECTIONS = ("input", "model", "loss", "train")


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)

    def but(self, **changes: Any) -> Self:
        """A copy with some fields changed."""
        return self.model_copy(update=changes)


class Input(Section):
    size: Size | None = None
    """The network's canvas in training, in pixels. Chosen from the images' shape and the objects' size."""
    resize: Literal["keep_aspect", "stretch"] = "keep_aspect"
    """`keep_aspect` scales by one factor, and pads right and bottom."""
    tiles: Grid = (1, 1)
    """Train on tiles of each image, each resized to `size`."""
    tile_overlap: Overlap | None = 0.2
    """The strip that neighbouring training tiles share, as a share of the frame."""


class Model(Section):
    pass


class Loss(Section):
    pass


class Train(Section):
    epochs: Count = 12
    """Passes over the training images."""
    fraction: Annotated[float, Field(gt=0, le=1)] = 1.0
    """The share of the training images used. A smaller share is always part of a larger one."""
    workers: Count = 1
    """Processes that share one training, each with its own GPU or cores. The batch is divided among them."""
    precision: Precision | None = None
    """Mixed precision where the hardware has it natively, otherwise fp32."""
    start_from: Annotated[str, StringConstraints(pattern=r"^[0-9a-f]{24}/[0-9a-f]{24}$")] | None = None
    """A finished training in this results folder, by its key in a summary. Gives the first weights, and `model`."""


class Predict(Section):
    size: Size | None = None
    """The canvas at inference, for the frame or for each tile. Chosen so that objects keep their training size."""
    tiles: Grid = (1, 1)
    """Predict on tiles, and combine them."""
    tile_overlap: Overlap | None = 0.2
    """The strip that neighbouring tiles share, as a share of the frame."""
    flip: bool | Literal["only"] = False
    """Also predict on the mirror image. `only` leaves out the image itself, which suits a member of an ensemble."""
    scales: Annotated[tuple[Annotated[float, Field(ge=0.25, le=4)], ...], Field(min_length=1)] = (1.0,)
    """Predict at each of these multiples of `size`."""
    min_score: Fraction = 0.02
    """Candidates below this score are dropped."""
    max_candidates: Count | None = None
    """Candidates kept per view, best first. Sized from the densest training image."""


class Suppress(Section):
    method: Literal["nms", "soft_nms", "gaussian_nms", "diou_nms", "wbf", "nmw", "em_merger", "none"] | Plugin = "nms"
    """How overlapping candidates become one box. `soft_nms` is the linear form."""
    iou: Fraction | None = 0.5
    """The overlap above which two boxes count as one object."""
    sigma: Positive | None = 0.5
    """The width of `gaussian_nms`'s decay."""
    min_score: Fraction = 0.02
    """Boxes below this score, after any decay, are dropped."""
    max_boxes: Count | None = None
    """Boxes kept per image. Sized from the densest training image."""
    ellipse: bool | tuple[Positive, Positive, float] | None = None
    """Give each box its inscribed ellipse; or one with this [width, height, shift down], in shares of the box."""


class Track(Section):
    """All None in a study that does not track. Otherwise what is left out comes from the preset."""

    preset: Literal["tuned", "sort"] | None = None
    """`sort` is SORT as published."""
    min_score: float | Literal["auto"] | None = None
    """Boxes from this score start tracks. `auto` is the score at which the detector's F1 is best."""
    second_pass: bool | None = None
    """Let weaker boxes continue the tracks that no strong box took."""
    low_score: float | None = None
    """The least score of those weaker boxes."""
    iou: Annotated[float, Field(gt=0, le=1)] | None = None
    """The least overlap of a box with a track's predicted place."""
    max_gap: _Moments | None = None
    """How long a track outlives its last detection. It always outlives one frame."""
    min_hits: Annotated[int, Field(ge=0, le=100)] | None = None
    """The detections after its first that confirm a track."""
    min_length: _Moments | None = None
    """Shorter tracks are dropped."""
    bridge: bool | None = None
    """A confirmed track stays so, is reported from its first box, and has its gaps interpolated."""
    smooth: bool | None = None
    """Report the Kalman filter's box, and not the detector's."""


class Recipe(Section):
    input: Input = Input()
    model: Model = Model()
    loss: Loss = Loss()
    train: Train = Train()
    predict: Predict = Predict()
    suppress: Suppress = Suppress()
    track: Track = Track()
