"""The keys of a cameras file. docs/queues.md describes them."""

from typing import Annotated, Any, Literal, Self

import cv2
import numpy as np
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, model_validator

from ..boxes.detections import Array
from ..data.limits import MAX_COORDINATE
from ..recipe import Count, Seconds, Section, Track

MAX_CAMERAS = 64
MAX_SHAPES = 100  # zones, lines or rules of one camera
MAX_CORNERS = 200


def _one_unit(points: tuple[tuple[float, float], ...]) -> tuple[tuple[float, float], ...]:
    corners = np.array(points, np.float32)
    if 1 < corners.max() <= 2:
        raise ValueError("corners are shares of the frame, from 0 to 1, or else pixels")
    if len(points) == 2 and points[0] == points[1]:
        raise ValueError("a line needs two different ends")
    if len(points) > 2 and not cv2.contourArea(cv2.convexHull(corners)):
        raise ValueError("the corners enclose nothing")
    if len(points) > 3 and _crosses_itself(np.array(points)):
        raise ValueError("its sides cross; list the corners in order around it")
    return points


def _crosses_itself(corners: Array) -> bool:
    starts, ends = corners @ [1, 1j], np.roll(corners, -1, axis=0) @ [1, 1j]
    left_of = [((points[None] - starts[:, None]) * (ends - starts).conj()[:, None]).imag for points in (starts, ends)]
    straddles = left_of[0] * left_of[1] < -1e-12  # [sides, sides] the second has an end on each side of the first
    return bool((straddles & straddles.T).any())


_Coordinate = Annotated[float, Field(gt=-MAX_COORDINATE, lt=MAX_COORDINATE)]
_Points = tuple[tuple[_Coordinate, _Coordinate], ...]
Polygon = Annotated[_Points, Field(min_length=3, max_length=MAX_CORNERS), AfterValidator(_one_unit)]
Line = Annotated[_Points, Field(min_length=2, max_length=2), AfterValidator(_one_unit)]


def in_pixels(points: _Points, size: tuple[int, int]) -> Array:
    corners = np.array(points, float)
    return corners * size if corners.max() <= 1 else corners


class Part(Section):
    model_config = ConfigDict(coerce_numbers_to_str=True)


class Rule(Part):
    name: str | None = None
    more_than: Annotated[int, Field(ge=0)] | None = None
    fewer_than: Count | None = None
    wait_over: Seconds | None = None
    lasting: Seconds = Field(0.0, alias="for")
    clear_at: Annotated[float, Field(ge=0)] | None = None
    clear_after: Seconds = 5.0

    @model_validator(mode="after")
    def _one_condition(self) -> Self:
        if [self.more_than, self.fewer_than, self.wait_over].count(None) != 2:
            raise ValueError("a rule has one of more_than, fewer_than and wait_over")
        if self.clear_at is not None and self.sign * (self.clear_at - self.limit) > 0:
            raise ValueError("clear_at lies past the rule's own limit, so the rule would clear while it holds")
        return self

    @property
    def limit(self) -> float:
        return self.more_than or self.fewer_than or self.wait_over or 0

    @property
    def sign(self) -> int:
        return -1 if self.fewer_than else 1

    @property
    def wording(self) -> str:
        count = f"{'fewer' if self.fewer_than else 'more'} than {self.limit:g} people"
        condition = count if self.wait_over is None else f"a wait over {self.limit:g} s"
        return f"{condition} for {self.lasting:g} s" if self.lasting else condition


class Zone(Part):
    polygon: Polygon
    settle: Seconds = 1.0
    min_wait: Seconds = 2.0
    doors: bool | Literal["auto"] = "auto"
    rules: Annotated[tuple[Rule, ...], Field(max_length=MAX_SHAPES)] = ()

    @model_validator(mode="before")
    @classmethod
    def _bare_polygon(cls, value: Any) -> Any:
        return {"polygon": value} if isinstance(value, list) else value


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


class Shared(Part):
    """Set for all cameras at the top of the file, or for one."""

    model: str | None = None
    classes: Annotated[tuple[str, ...], BeforeValidator(_listed), Field(min_length=1)] | None = None
    track: Track | None = None
    anchor: Literal["feet", "centre", "center"] = "feet"
    rejoin: Seconds = 3.0
    stall: Annotated[Seconds, Field(ge=0.1, le=3600)] = 5.0
    retry: Seconds = 120.0


class Camera(Shared):
    source: str | None = None
    detections: str | None = None
    fps: Annotated[float, Field(gt=0, le=1000)] | None = None
    size: tuple[Annotated[int, Field(ge=1, le=20_000)], Annotated[int, Field(ge=1, le=20_000)]] | None = None
    zones: Annotated[dict[str, Zone], Field(max_length=MAX_SHAPES)] = Field(default_factory=dict)
    lines: Annotated[dict[str, Line], Field(max_length=MAX_SHAPES)] = Field(default_factory=dict)


class CamerasFile(Shared):
    cameras: Annotated[dict[str, Camera], Field(min_length=1, max_length=MAX_CAMERAS)]
    webhook: str | None = None
    interval: Annotated[Seconds, Field(ge=0.001)] = 1.0
