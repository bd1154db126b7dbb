"""Turning label files into text, numbers and JSON records, with errors that name the line."""

import codecs
import math
import mmap
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, compress
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np

from ...boxes.detections import Array
from ...errors import InputError

T = TypeVar("T")

_NUMBERS_WITHOUT_A_COMMA = re.compile(r'\d"?[ \t;|]+"?-?\d')
_SEPARATORS = str.maketrans(';|"', "   ")


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes().removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        raise InputError(f"{path}: cannot read the file: {error.strerror}.") from error


def read_text(path: Path) -> str:
    """With Unix line ends."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path}: cannot read the file: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}:{line}: this is not UTF-8 text. Save the file as UTF-8.") from error


def contains(file: Path, pattern: bytes) -> bool:
    try:
        with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return re.search(pattern, content) is not None
    except (FileNotFoundError, ValueError):  # a dead link, or an empty file
        return False


def filled_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, stripped, each with its number."""
    return [(number, text) for number, line in enumerate(read_text(path).split("\n"), 1) if (text := line.strip())]


def decode_json(data: bytes | msgspec.Raw, shape: type[T], path: Path, line: int = 1) -> T:
    """`data` starts on that line of the file."""
    try:
        return msgspec.json.decode(data, type=shape, strict=False)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}:{line}: {error}. Correct that entry.") from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        place = re.search(r"\(byte (\d+)\)", str(error))
        line += bytes(data).count(b"\n", 0, int(place[1]) if place else None)
        raise InputError(f"{path}:{line}: {error}. Correct it, or export the file again as UTF-8 JSON.") from error
    except RecursionError as error:
        raise InputError(f"{path}:{line}: the JSON is nested far deeper than any label file. Check it.") from error


def is_number(text: str) -> bool:
    try:
        float(text.replace(",", "."))
    except ValueError:
        return False
    return True


def parse_numbers(words: Sequence[str], path: Path, line: int | None) -> list[float]:
    for word in words:
        if not is_number(word) or not math.isfinite(float(word.replace(",", "."))):
            raise InputError(
                f'{path}:{line}: "{word[:40]}" is not a number. Write plain digits, with no thousands mark.'
            )
    return [float(word.replace(",", ".")) for word in words]


def parse_rows(rows: Sequence[str], path: Path, lines: Array) -> "NumberRows":
    """`rows` are not blank, and hold numbers with spaces between."""
    with suppress(ValueError):  # rows of one length, with decimal points, are parsed several times faster
        table = np.loadtxt(rows, ndmin=2, comments=None) if rows else np.empty((0, 0))
        if np.isfinite(table).all() and len(table) == len(rows):
            return NumberRows(path, table.ravel(), np.full(len(rows), table.shape[1]), lines)
    words = [row.split() for row in rows]
    widths = np.fromiter(map(len, words), np.int64, len(words))
    with suppress(ValueError):
        values = np.fromiter(map(float, chain.from_iterable(words)), np.float64, widths.sum())
        if np.isfinite(values).all():
            return NumberRows(path, values, widths, lines)
    checked = [parse_numbers(row, path, line) for row, line in zip(words, lines, strict=True)]
    return NumberRows(path, np.concatenate(checked), widths, lines)


@dataclass(frozen=True)
class NumberRows:
    """The rows of a text file of numbers. They may differ in length."""

    path: Path
    values: Array  # all rows end to end, float64
    widths: Array  # [rows]
    lines: Array  # [rows]

    def columns(self, count: int) -> Array:
        """[rows, count] the start of each row."""
        if len(self.widths) and self.widths.min() == self.widths.max():
            return self.values.reshape(len(self.widths), -1)[:, :count]
        return self.values[(np.cumsum(self.widths) - self.widths)[:, None] + np.arange(count)]

    def table(self, usual: int) -> Array:
        """[rows, columns]. A row unlike the others has lost or gained a separator. No rows have `usual` columns."""
        width = int(np.bincount(self.widths).argmax()) if len(self.widths) else usual
        self.require(self.widths == width, f"the other rows hold {width} numbers, and this one does not.")
        return self.values.reshape(-1, width)

    def each(self) -> list[Array]:
        return np.split(self.values, np.cumsum(self.widths)[:-1]) if len(self.widths) else []

    def require(self, holds: Array, rule: str) -> None:
        refuse_rows(~holds, self.path, self.lines, rule)


def refuse_rows(bad: Array, path: Path | str, lines: Array, rule: str) -> None:
    if bad.any():
        raise InputError(f"{path}:{lines[bad.argmax()]}: {rule}")


def is_whole(values: Array, low: float, high: float) -> Array:
    return (values == np.floor(values)) & (values >= low) & (values <= high)


def read_numbers(path: Path) -> NumberRows:
    rows, lines = number_lines(path)
    return parse_rows(rows, path, lines)


def number_lines(path: Path) -> tuple[list[str], Array]:
    """The rows with spaces between the numbers, and their lines. Skips blanks, comments, and any title or header."""
    text = read_text(path)
    if "," in text:  # a comma is the decimal mark only where something else separates the numbers
        last_row = text.rstrip(", \t\n;").rpartition("\n")[2]
        text = text.replace(",", "." if _NUMBERS_WITHOUT_A_COMMA.search(last_row) else " ")
    rows = text.translate(_SEPARATORS).split("\n")
    if "#" in text:
        rows = ["" if row.lstrip().startswith("#") else row for row in rows]
    first = next((index for index, row in enumerate(rows) if _looks_like_data(row.split())), 0)
    filled = list(map(bool, map(str.strip, rows[first:])))
    return list(compress(rows[first:], filled)), np.flatnonzero(filled) + first + 1


def _looks_like_data(row: list[str]) -> bool:
    return bool(row) and (is_number(row[0]) or sum(map(is_number, row)) >= 4)
