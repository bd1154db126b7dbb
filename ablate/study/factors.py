"""The factors of a study file: lists of values, named levels and, for a search, ranges and conditions."""

import json
from dataclasses import dataclass, field
from typing import Any

from ..errors import suggest
from ..recipe import TRAINING_SECTIONS
from .document import Document, Location
from .schema import Span, validate
from .settings import Setting, Settings, read_settings


@dataclass(frozen=True)
class Level:
    name: Any  # as the summary shows it: the value for a factor that is one key, else the level's name
    settings: Settings


@dataclass(frozen=True)
class Factor:
    name: str
    levels: tuple[Level, ...]  # the first is the baseline; for a range, its two ends
    place: str
    span: Span | None = None
    when: dict[str, list[Any]] = field(default_factory=dict)  # it applies only at these levels of earlier factors

    @property
    def keys(self) -> set[str]:
        return {key for level in self.levels for key in level.settings}

    def meets(self, other: "Factor") -> bool:
        """Whether both can apply at once."""
        shared = self.when.keys() & other.when.keys()
        return all(any(level in other.when[name] for level in self.when[name]) for name in shared)

    @property
    def changes_training(self) -> bool:
        return any(key.partition(".")[0] in (*TRAINING_SECTIONS, "data", "pretrain", "trainer") for key in self.keys)


def level_text(name: Any) -> str:
    if isinstance(name, list) and len(name) == 2 and all(type(side) is int for side in name):
        return f"{name[0]}x{name[1]}"
    return name if isinstance(name, str) and name.isprintable() else json.dumps(name)


def read_factors(given: dict[str, Any], document: Document, *, searched: bool) -> tuple[Factor, ...]:
    factors: dict[str, Factor] = {}
    for name, spec in given.items():
        location = ("factors", name)
        is_range = isinstance(spec, dict) and any(not isinstance(spec.get(end), dict | None) for end in ("low", "high"))
        if not (is_range or (isinstance(spec, dict) and set(spec) == {"levels", "when"})):
            factors[name] = Factor(name, _read_levels(name, spec, document, location), document.place(*location))
            continue
        if not searched:
            raise document.error(
                location, f'factor "{name}": ranges and `when` need `design: search`. List the levels.'
            )
        when = _read_condition(spec.get("when", {}), factors, document, (*location, "when"))
        factors[name] = factor = _read_searched(name, spec, when, document)
        if factor.changes_training and not all(factors[other].changes_training for other in when):
            raise document.error((*location, "when"), "a training factor cannot depend on an inference-only one.")
    return tuple(factors.values())


def _read_searched(name: str, spec: dict[str, Any], when: dict[str, list[Any]], document: Document) -> Factor:
    location = ("factors", name)
    place = document.place(*location)
    if "levels" in spec:
        return Factor(name, _read_levels(name, spec["levels"], document, (*location, "levels")), place, when=when)
    bounds = {key: value for key, value in spec.items() if key != "when"}
    span = validate(Span, bounds, lambda at: document.place(*location, *at))
    if span.low >= span.high or (span.log and (span.low <= 0 or span.step)):
        raise document.error(location, f'factor "{name}" needs low < high; with `log`, also low > 0 and no `step`.')
    return Factor(name, _read_levels(span.key or name, [span.low, span.high], document, location), place, span, when)


def _read_levels(name: str, given: Any, document: Document, location: Location) -> tuple[Level, ...]:
    if isinstance(given, list):
        levels = [Level(value, {name: Setting(value, document.place(*location, at))}) for at, value in enumerate(given)]
    elif isinstance(given, dict) and all(isinstance(values, dict | None) for values in given.values()):
        levels = [Level(key, read_settings(values or {}, document, (*location, key))) for key, values in given.items()]
    else:
        cause = (
            f'factor "{name}" needs a list of levels, as in `train.optimizer: [sgd, adam]`, '
            "or named levels, as in `fine: {input.size: 640}`."
        )
        raise document.error(location, cause)
    names = [level_text(level.name) for level in levels]
    if len(names) < 2:
        raise document.error(location, f'factor "{name}" needs two levels or more. Put a single value under `base`.')
    if len(set(names)) < len(names):
        raise document.error(location, f'factor "{name}" lists a level twice. Keep one.')
    return tuple(levels)


def _read_condition(
    given: Any, earlier: dict[str, Factor], document: Document, location: Location
) -> dict[str, list[Any]]:
    if not isinstance(given, dict):
        raise document.error(location, "`when` names a factor and its levels, as in `when: {train.optimizer: sgd}`.")
    condition = {}
    for name, wanted in given.items():
        if name not in earlier or earlier[name].span:
            raise document.error(location, f'"{name}" must be a factor with listed levels, written above this one.')
        known = [level.name for level in earlier[name].levels]
        condition[name] = [wanted] if wanted in known or not isinstance(wanted, list) else wanted
        for level in (level for level in condition[name] if level not in known):
            hint = suggest(level_text(level), map(level_text, known))
            raise document.error(location, f'"{name}" has no level {level_text(level)}. {hint}')
    return condition
