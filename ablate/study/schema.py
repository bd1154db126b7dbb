"""The keys of a study file. docs/study.md describes them."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from ..data.dataset import BoxKind
from ..data.sources import Source
from ..errors import InputError, suggest
from ..recipe import Count, Positive, Section
from .document import Location
from .shipping_settings import Ensemble, Export

M = TypeVar("M", bound=BaseModel)

MAX_SEEDS = 1000
MAX_TRIALS = 20_000
SEARCHED_TRAININGS = 24

Design = Literal["factorial", "ladder", "leave_one_out", "screening", "search"]


def _as_sources(value: Any) -> Any:
    """A path, a list of sources, or `{sources: [...]}`."""
    if isinstance(value, dict) and set(value) == {"sources"}:
        value = value["sources"]
    items = value if isinstance(value, list) else [value]
    return [item if isinstance(item, dict) else {"path": _as_text(item)} for item in items]


def _as_text(value: Any) -> Any:
    return str(value) if type(value) is int else value


def _as_seeds(value: Any) -> Any:
    value = int(value) if isinstance(value, str) and value.isdecimal() else value
    if type(value) is int and not 1 <= value <= MAX_SEEDS:
        raise ValueError(f"give a count from 1 to {MAX_SEEDS}, or a list of seeds")
    if isinstance(value, list) and any(value.count(seed) > 1 for seed in value[:MAX_SEEDS]):
        raise ValueError("a seed is listed twice")
    return list(range(value)) if type(value) is int else value


def _as_switch(value: Any) -> Any:
    if isinstance(value, bool | str):
        return {"true": {}, "on": {}, "yes": {}, "false": None, "off": None, "no": None}.get(str(value).lower(), value)
    return {} if value is None else value


Sources = Annotated[tuple[Source, ...], BeforeValidator(_as_sources), Field(min_length=1)]
Settings = Annotated[dict[str, Any], BeforeValidator(lambda value: {} if value is None else value)]
Seeds = Annotated[
    tuple[Annotated[int, Field(ge=0, lt=2**31)], ...],
    BeforeValidator(_as_seeds),
    Field(min_length=1, max_length=MAX_SEEDS),
]


class Resources(Section):
    max_gpus: Annotated[int, Field(ge=0)] | None = None
    gpus_per_trial: Annotated[float, Field(ge=0)] | None = None
    cpus_per_trial: Count | None = None
    max_concurrent: Count | None = None


class Tracking(Section):
    uri: str | None = None
    experiment: Annotated[str | None, BeforeValidator(_as_text)] = None
    model: Annotated[str | None, BeforeValidator(_as_text), Field(pattern=r"^[^/:]+$")] = None


class Span(Section):
    key: str | None = None  # the recipe key, where the factor has a name of its own
    low: int | float
    high: int | float
    log: bool = False
    step: Annotated[int | float, Field(gt=0)] | None = None

    @property
    def is_whole(self) -> bool:
        return all(isinstance(number, int) for number in (self.low, self.high, self.step or 1))

    @property
    def grid(self) -> float | None:
        """The distance between its values; None if it is continuous."""
        return self.step or (1 if self.is_whole else None)


class SearchSettings(Section):
    trials: Annotated[int, Field(ge=1, le=MAX_TRIALS)] | None = None
    minutes: Positive | None = None
    stop_early: bool = True
    max_latency_ms: Positive | None = None
    min_fps: Positive | None = None
    pareto: bool = False
    start_from: str | None = None
    confirm: Annotated[int, Field(ge=0, le=MAX_SEEDS)] = 3

    @property
    def budget(self) -> int:
        return self.trials or (MAX_TRIALS if self.minutes else SEARCHED_TRAININGS)

    @property
    def latency_limit(self) -> float | None:
        return min(filter(None, [self.max_latency_ms, self.min_fps and 1000 / self.min_fps]), default=None)

    @property
    def times_trials(self) -> bool:
        return self.pareto or self.latency_limit is not None

    def allows(self, latency_ms: float | None) -> bool:
        return self.latency_limit is None or (latency_ms is not None and latency_ms <= self.latency_limit)


class DataLevel(Section):
    data: Sources


class Pretraining(DataLevel):
    epochs: Count | None = None


class StudyFile(Section):
    name: Annotated[str, BeforeValidator(_as_text)]
    data: Sources
    trainer: str = "dense"
    detector: str | None = None  # a bundle or a file of detections, in place of a trainer
    base: Settings = Field(default_factory=dict)
    design: Design = "factorial"
    factors: Settings = Field(default_factory=dict)
    skip_unsupported: bool = False  # leave out a level whose `trainer` refuses the data
    seeds: Seeds = (0, 1, 2)
    metric: str = "ap"
    convergence: Annotated[float, Field(gt=0, le=1)] | None = None  # the share of the best last score to race to
    score_boxes: BoxKind = "full"
    resources: Resources = Resources()
    ensemble: Annotated[Ensemble | None, BeforeValidator(_as_switch)] = Ensemble()
    export: Annotated[Export | None, BeforeValidator(_as_switch)] = Export()
    search: SearchSettings = SearchSettings()
    baselines: dict[str, Path] = Field(default_factory=dict)
    mlflow: Tracking = Tracking()


def validate(model: type[M], values: Any, place: Callable[[Location], str]) -> M:
    """Turns pydantic's first complaint into a message with the place, the value and the rule."""
    try:
        return model.model_validate(values)
    except ValidationError as error:
        complaints = error.errors()
        first = complaints[0]
        owner, location = _follow(model, first["loc"])
        key = ".".join(part for part in location if isinstance(part, str))
        if first["type"] == "extra_forbidden":
            known = [field.alias or name for name, field in owner.model_fields.items()]
            cause = f'unknown key "{key}". {suggest(str(location[-1]), known)}'
        elif first["type"] == "missing" and isinstance(first["loc"][-1], str):
            cause = f'"{key}" is missing.'
        else:
            rules = [
                c["msg"] for c in complaints if _follow(model, c["loc"])[1] == location and "pattern" not in c["type"]
            ]
            rule = "; or ".join(dict.fromkeys(rules or [first["msg"]])).replace("Input should", "it must")
            cause = (
                f"{key} cannot be {json.dumps(first['input'], default=str)[:80]}: {rule.removeprefix('Value error, ')}."
            )
        raise InputError(f"{place(location)}: {cause}") from None


def _follow(model: type[BaseModel], path: Location) -> tuple[type[BaseModel], Location]:
    """The model that owns the field at `path`, and the path without pydantic's tags for union members."""
    location: list[str | int] = []
    owner, is_key = model, False
    inner: type[BaseModel] | None = model
    for part in path:
        if inner is None and not is_key:
            break
        location.append(part)
        if is_key:  # of a mapping, whose values `inner` describes
            is_key = False
        elif inner and isinstance(part, str):
            owner = inner
            annotation = owner.model_fields[part].annotation if part in owner.model_fields else None
            inner, is_key = section_in(annotation), get_origin(annotation) is dict
    return owner, tuple(location)


def section_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(section_in, get_args(annotation))), None)
