"""Recipe keys as a study sets them: dotted or nested, each remembering where it was written."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from ..errors import InputError, suggest
from ..recipe import Recipe
from .document import Document, Location
from .schema import validate


@dataclass(frozen=True)
class Setting:
    value: Any
    place: str


Settings = dict[str, Setting]  # by dotted key

SECTIONS = frozenset(Recipe.model_fields)


def read_settings(values: Mapping[str, Any], document: Document, location: Location) -> Settings:
    settings: Settings = {}
    for name, value in values.items():
        nested = name in SECTIONS and isinstance(value, dict)
        for inner, leaf in value.items() if nested else [(None, value)]:
            key, place = (f"{name}.{inner}", (name, inner)) if nested else (name, (name,))
            if key in settings:
                raise document.error(
                    (*location, *place), f'"{key}" is given twice; the first is at {settings[key].place}. Keep one.'
                )
            settings[key] = Setting(leaf, document.place(*location, *place))
    return settings


def recipe_keys(model: type[BaseModel]) -> Iterator[str]:
    for section, field in model.model_fields.items():
        yield from (f"{section}.{name}" for name in getattr(field.annotation, "model_fields", ()))


def build_recipe(model: type[Recipe], settings: Settings, fallback_place: str) -> Recipe:
    known = set(recipe_keys(model))
    # Over the trainer's own default sections, which may differ from their classes' defaults.
    sections = {name: section.model_dump(exclude_unset=True) for name, section in model()}
    for key, setting in settings.items():
        section, _, name = key.partition(".")
        takes_any = section in sections and getattr(model(), section).model_extra is not None and name.isidentifier()
        if key not in known and not takes_any:
            same_name = sorted(name for name in known if name.endswith("." + key.rpartition(".")[2]))
            hint = f'Did you mean "{same_name[0]}"?' if same_name else suggest(key, known)
            raise InputError(f'{setting.place}: unknown key "{key}". {hint}')
        sections[section][name] = setting.value
    return validate(model, sections, lambda at: place_of(".".join(map(str, at[:2])), settings, fallback_place))


def place_of(key: str, settings: Settings, fallback: str) -> str:
    return settings[key].place if key in settings else fallback


def flatten(recipe: Recipe, sections: tuple[str, ...] | None = None) -> dict[str, Any]:
    """JSON values by dotted key. Irrelevant settings, which are None once resolved, are left out."""
    dumped = recipe.model_dump(mode="json", exclude_none=True)
    return {f"{section}.{name}": value for section in sections or dumped for name, value in dumped[section].items()}
