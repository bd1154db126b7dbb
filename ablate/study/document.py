"""YAML as people type it, with the line of every value.

Plain words are read as in YAML 1.2: `1e-4` is a number, while `off`, `no` and `2027-01-02` are text.
"""

import re
from dataclasses import dataclass, field
from typing import Any

import yaml

from ..errors import InputError

MAX_BYTES = 1 << 20
MAX_DEPTH = 20
MAX_VALUES = 100_000  # after aliases are expanded

Location = tuple[str | int, ...]

_WORDS = {"": None, "~": None, "null": None, "true": True, "false": False}
_INTEGER = re.compile(r"[-+]?[0-9]{1,30}")
_FLOAT = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?")


@dataclass
class Document:
    source: str
    value: Any = None
    places: dict[Location, str] = field(default_factory=dict)

    def place(self, *location: str | int) -> str:
        """`file:line` of a value, or of the nearest one around it."""
        around = (location[:length] for length in range(len(location), 0, -1))
        return next((self.places[outer] for outer in around if outer in self.places), self.source)

    def error(self, location: Location, cause: str) -> InputError:
        return InputError(f"{self.place(*location)}: {cause}")


def parse_document(text: bytes | str, source: str) -> Document:
    if len(text) > MAX_BYTES:
        raise InputError(
            f"{source}: larger than {MAX_BYTES >> 20} MiB, the limit for a study file. Is it the right file?"
        )
    try:
        root = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(
            f"{source}{line}: not valid YAML: {error.problem}. Indent with spaces, and quote text that holds : or #."
        ) from error
    except yaml.YAMLError as error:
        raise InputError(f"{source}: not UTF-8 text ({str(error).splitlines()[0]}). Save it as UTF-8.") from error
    except RecursionError as error:
        raise InputError(f"{source}: nested more than {MAX_DEPTH} levels deep, which is the limit.") from error
    document = Document(source)
    document.value = None if root is None else _convert(root, (), document)
    return document


def _convert(node: yaml.Node, location: Location, document: Document) -> Any:
    if len(location) > MAX_DEPTH:
        raise document.error(location, f"nested more than {MAX_DEPTH} levels deep, which is the limit.")
    if len(document.places) > MAX_VALUES:
        raise document.error(location, f"holds more than {MAX_VALUES:,} values, which is the limit.")
    if isinstance(node, yaml.ScalarNode):
        return node.value if node.style else _plain(node.value)

    def child(key: str | int, marked: yaml.Node, value: yaml.Node) -> Any:
        document.places[*location, key] = f"{document.source}:{marked.start_mark.line + 1}"
        return _convert(value, (*location, key), document)

    if isinstance(node, yaml.SequenceNode):
        return [child(index, item, item) for index, item in enumerate(node.value)]
    mapping: dict[str, Any] = {}
    for key, value in node.value:
        here = f"{document.source}:{key.start_mark.line + 1}"
        if not isinstance(key, yaml.ScalarNode):
            raise InputError(f"{here}: a key must be a plain name.")
        if key.value in mapping:
            first = document.place(*location, key.value)
            raise InputError(f'{here}: "{key.value}" is given twice; the first is at {first}. Keep one.')
        mapping[key.value] = child(key.value, key, value)
    merged = mapping.pop("<<", [])
    for inherited in merged if isinstance(merged, list) else [merged]:
        if not isinstance(inherited, dict):
            raise document.error((*location, "<<"), "`<<` takes a mapping, such as `<<: *defaults`.")
        mapping = inherited | mapping
    return mapping


def _plain(text: str) -> Any:
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) and len(text) < 100 else text
