"""A CSV file as columns of text, however a spreadsheet saved it."""

import csv
import io
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ...boxes.detections import Array
from ...errors import InputError
from ..formulas import restored
from .text import is_number, parse_numbers, read_text, refuse_rows

SAMPLE = 200  # rows from which the layout is judged
_OPEN_QUOTE = re.compile(r'^[^"\n]*+(?:"[^"\n]*+"[^"\n]*+)*+"', re.MULTILINE)  # a line with an odd number of them
_THOUSANDS = r"^-?[1-9][.,]\d{3}$"


@dataclass(frozen=True)
class Table:
    path: Path
    header: list[str] | None
    columns: list[pa.ChunkedArray]  # trimmed text
    lines: Array  # [rows]

    def blank(self, column: int) -> Array:
        return pc.equal(self.columns[column], "").to_numpy()

    def texts(self, column: int) -> tuple[list[str], Array]:
        """The distinct values in the order met, and each row's index among them."""
        coded = self.columns[column].combine_chunks().dictionary_encode()
        texts = [restored(cell) for cell in coded.dictionary.to_pylist()]
        return texts, coded.indices.to_numpy().astype(np.int64)

    def numbers(self, column: int) -> Array:
        """[rows] float64, NaN for a blank cell."""
        cells, blank = self.columns[column], self.blank(column)
        if blank.any():
            cells = pc.if_else(blank, "0", cells)
        self._refuse_thousands(cells)
        try:
            values = pc.cast(cells, pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            values = self._with_commas(cells)
        if not np.isfinite(values).all():
            row = int(np.isfinite(values).argmin())
            parse_numbers([cells[row].as_py()], self.path, self.lines[row])
        return np.where(blank, np.nan, values)

    def _refuse_thousands(self, cells: pa.ChunkedArray) -> None:
        """Among whole numbers, 1.250 and 1,250 may each be over a thousand, or just over one."""
        marked = [pc.match_substring(cells, mark).to_numpy() for mark in ".,"]
        either = marked[0] | marked[1]
        if not either.any() or not re.search(_THOUSANDS, cells[int(either.argmax())].as_py()):
            return
        grouped = pc.match_substring_regex(cells, _THOUSANDS).to_numpy()
        if (grouped == either).all() and not either.all():
            row = int(grouped.argmax())
            raise InputError(
                f'{self.path}:{self.lines[row]}: "{cells[row]}" could have decimals or thousands. '
                "Save the numbers without thousands separators, or all with the same number of decimals."
            )

    def _with_commas(self, cells: pa.ChunkedArray) -> Array:
        try:
            return pc.cast(pc.replace_substring(cells, ",", "."), pa.float64()).to_numpy()
        except pa.ArrowInvalid:
            rows = zip(cells.to_pylist(), self.lines.tolist(), strict=True)
            return np.array([parse_numbers([text], self.path, line)[0] for text, line in rows])


def read_table(path: Path, is_header: Callable[[list[str]], bool]) -> Table:
    """Skips titles, blank rows, empty columns and repeated headers."""
    text = read_text(path)
    start = text[: 1 << 20]
    delimiter = max(";\t,| ", key=lambda mark: _fit(_top_rows(start, mark, path), is_header))
    if '"' in text and _OPEN_QUOTE.search(text):
        text = _one_line_per_row(text, delimiter, path)
    rows = _top_rows(text, delimiter, path)
    first = next((index for index, row in enumerate(rows) if is_header(row) or _is_data(row)), None)
    if first is None:
        raise InputError(f"{path}: found no rows of boxes. A row holds: image, x1, y1, x2, y2, class.")
    header = rows[first] if is_header(rows[first]) else None
    above = next((row for row in reversed(rows[:first]) if any(row)), [])
    if header is None and sum(map(bool, above)) >= 5:
        raise InputError(
            f"{path}:{rows.index(above) + 1}: cannot tell the columns from the header ({', '.join(above)[:200]}). "
            "Name them image, x1, y1, x2, y2 (or x, y, w, h), class and, for detections, score."
        )
    skip = first + (header is not None)
    width = len(next(filter(_is_data, rows[skip:]), rows[first]))
    content = text.encode() + b"\n"
    del text
    columns, lines = _parse(content, delimiter, skip, width, path)

    filled = [pc.not_equal(column, "").to_numpy() for column in columns]
    keep = np.any(filled, axis=0)
    if header is not None:
        rule = f"the row has more cells than the header's {len(header)}. Name every column, and quote decimal commas."
        for cells in filled[len(header) :]:
            refuse_rows(cells, path, lines, rule)
        header = (header + [""] * width)[:width]
        keep &= ~np.all([pc.equal(one, name).to_numpy() for one, name in zip(columns, header, strict=True)], axis=0)
    used = [index for index in range(width) if (header[index] if header else filled[index].any())]
    if not header and used:  # a column's place is all that tells its meaning
        used = list(range(used[0], used[-1] + 1))
    columns = [columns[index] if keep.all() else columns[index].filter(keep) for index in used]
    return Table(path, header and [header[index] for index in used], columns, lines[keep])


def _one_line_per_row(text: str, delimiter: str, path: Path) -> str:
    """Line breaks within cells become spaces. Blank lines after such a row keep the numbers of later lines."""
    reader, joined = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True), io.StringIO()
    writer, done = csv.writer(joined, delimiter=delimiter, lineterminator="\n"), 0
    try:
        for row in reader:
            writer.writerow(cell.replace("\n", " ") for cell in row)
            joined.write("\n" * (reader.line_num - done - 1))
            done = reader.line_num
    except csv.Error as error:
        raise InputError(
            f"{path}:{done + 1}: a quotation mark opens a cell, and none closes it at its end. Add or remove one."
        ) from error
    return joined.getvalue()


def _top_rows(text: str, delimiter: str, path: Path) -> list[list[str]]:
    lines = text[: 1 << 20].split("\n")[:SAMPLE]
    try:
        return [[cell.strip() for cell in next(csv.reader([line], delimiter=delimiter), [])] for line in lines]
    except csv.Error as error:
        raise InputError(f"{path}: not a CSV file of boxes: {error}.") from error


def _is_data(row: list[str]) -> bool:
    """A box, or an image with none."""
    filled = [cell for cell in row if cell]
    no_box = len(row) >= 5 and len(filled) == 1 and re.search(r"\.(jpe?g|png|bmp|webp|tiff?)$", filled[0], re.I)
    return bool(no_box) or (len(filled) >= 5 and sum(map(is_number, filled)) >= 3)


def _fit(rows: list[list[str]], is_header: Callable[[list[str]], bool]) -> int:
    return SAMPLE * any(map(is_header, rows[:20])) + sum(map(_is_data, rows))


def _parse(content: bytes, delimiter: str, skip: int, width: int, path: Path) -> tuple[list[pa.ChunkedArray], Array]:
    """The columns below the first `skip` lines, and each row's line."""
    names = [str(index) for index in range(width)]
    odd: list[tuple[int, str]] = []

    def note(row: pyarrow.csv.InvalidRow) -> str:
        odd.append((row.number, row.text))
        return "error" if row.text.strip(' \t",;|') and not row.text.startswith("#") else "skip"

    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(content + b"\n" if content.count(b"\n", 0, 1 << 20) <= skip else content),
            pyarrow.csv.ReadOptions(use_threads=False, skip_rows=skip, column_names=names),
            pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False, invalid_row_handler=note),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid as error:
        place = f"{path}:{odd[-1][0]}" if odd else path
        raise InputError(
            f"{place}: the first row has {width} columns, and a later one does not. "
            f'Look for a stray or missing "{delimiter}" or quotation mark, or a note below the rows.'
        ) from error
    lines = np.arange(skip + 1, skip + 1 + table.num_rows + len(odd))
    lines = np.delete(lines, [number - skip - 1 for number, _ in odd])
    return [pc.utf8_trim_whitespace(column) for column in table.columns], lines
