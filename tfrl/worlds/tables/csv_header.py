"""Finds a CSV file's separator and header from its first rows."""

import collections
import csv
import io
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from tfrl.system.errors import UserError
from tfrl.worlds.tables.table import TableFormat

_SEPARATORS = ("\t", ";", "|", ",")
"""On a tie the earlier one wins, since commas also occur in numbers and names."""
_SAMPLE_SIZE = 1 << 19
_PLAIN_LETTERS = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | dict.fromkeys(
    map(ord, "\ufeff\u200b\u200e\u200f")
)
"""Turns full-width letters into ASCII, and drops invisible ones."""
_NUMBER = re.compile(r"\W*\d[\d\WeE]*")


class Row(NamedTuple):
    line: int
    cells: list[str]

    @classmethod
    def of(cls, line: int, raw: Iterable[str], separator: str) -> "Row":
        cells = [*map(tidy_text, raw)]
        is_comment = separator == " " and cells[:1] == ["#"]
        return cls(line, [" ".join(cells[:2]), *cells[2:]] if is_comment else cells)


def tidy_text(text: str) -> str:
    if not text.isascii():
        text = unicodedata.normalize("NFC", text).translate(_PLAIN_LETTERS)
    return " ".join(text.split())


def split_rows(path: Path, text: str, separator: str, first_line: int = 1) -> list[Row]:
    """The rows of a short text, whatever their widths, without the empty ones."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows, line = [], first_line
    try:
        for raw in reader:
            rows.append(Row.of(line, raw, separator))
            line = first_line + reader.line_num
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: {error}. Look for an unclosed quote.") from None
    return [row for row in rows if any(row.cells)]


def find_separator(path: Path, text: str, given: str | None) -> tuple[str, list[Row]] | None:
    """The separator that splits the first rows most regularly, and those rows."""
    count = text.count("\n", 0, _SAMPLE_SIZE) + 10
    sample = "\n".join(text[: 16 * _SAMPLE_SIZE].split("\n", count)[:count])
    for tried in [(given,)] if given else [_SEPARATORS, (" ",)]:
        samples = {each: split_rows(path, sample, each) for each in tried if each in sample}
        for separator, rows in sorted(samples.items(), key=lambda each: -_regularity(each[1])):
            if _regularity(rows) > 1:
                return separator, rows
    return None


def usual_width(rows: list[Row]) -> int:
    return collections.Counter(len(row.cells) for row in rows).most_common(1)[0][0] if rows else 0


def _regularity(rows: list[Row]) -> int:
    width = usual_width(rows)
    return sum(len(row.cells) == width for row in rows) if width > 1 else 0


def find_header(path: Path, rows: list[Row], given: TableFormat) -> Row:
    """The first row that fills the used columns, which a title does not."""
    width = usual_width(rows)
    if not given.header:
        return Row(0, [f"column {index + 1}" for index in range(width)])
    full = [row.cells for row in rows if len(row.cells) == width]
    used = [i for i in range(width) if sum(bool(cells[i]) for cells in full) > 1]
    # One name may be missing: any among many, and otherwise that of a column of row numbers.
    needed = used[1:] if len(used) == 3 else used
    least = len(needed) - (len(used) > 3)
    found = [row for row in rows if sum(any(row.cells[i : i + 1]) for i in needed) >= least]
    found = [row for row in found if not row.cells[0].startswith("# ")] or found
    if given.header_line is not None:
        found = [row for row in rows if row.line == given.header_line]
    if not found:
        raise UserError(
            f'{path}: found no header. Name every column, or give "header_line" in {given.flag}.'
        )
    if given.header_line is None and _looks_like_data(found[0].cells, full):
        # NumPy writes the names as a comment, and R leaves out the first.
        for line, (first, *rest) in reversed(rows[: rows.index(found[0])]):
            names = [first.removeprefix("#").strip(), *rest]
            is_comment = first.startswith("#") and len(names) == width
            if is_comment or (len(names) == width - 1 == 2 and all(names) and first[0] != "#"):
                return Row(line, names)
    return found[0]


def _looks_like_data(cells: list[str], rows: list[list[str]]) -> bool:
    """Whether most of the cells are numbers, or occur again in their column."""
    others = [row for row in rows if row != cells]
    alike = [
        bool(_NUMBER.fullmatch(cell)) or any(row[i : i + 1] == [cell] for row in others)
        for i, cell in enumerate(cells)
        if cell
    ]
    return 2 * sum(alike) > len(alike)
