"""Finds the header and the columns of text in a CSV file."""

import array
import collections
import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfrl.environment.datasets.progress import with_progress
from tfrl.system.errors import UserError
from tfrl.system.messages import warn_once

JOINER = "\0"
"""Joins a column's cells into one string, which takes an eighth of the memory of a list."""
_SEPARATORS = ("\t", ";", "|", ",")
"""On a tie the earlier one wins, since commas also occur in numbers and names."""
_SAMPLE_BYTES = 1 << 19
_ROWS_PER_CHUNK = 300
_INVISIBLE = re.compile("[\ufeff\u200b\u200e\u200f]")
_FULL_WIDTH = re.compile("[\uff01-\uff5e]")
_NUMBER = re.compile(r"\W*\d[\d\WeE]*")
_FRACTION = re.compile(r"[+-]?\d*[.,]\d+([eE][+-]?\d+)?")


Record = tuple[int, list[str]]
"""A row's line and cells, without the cost of making a `Row`."""


class Row(NamedTuple):
    line: int
    cells: list[str]


class Sheet(NamedTuple):
    separator: str
    header: Row
    lines: np.ndarray
    columns: list[str]


class Distinct(NamedTuple):
    """A column's different texts in order of appearance, and each row's index into them."""

    texts: list[str]
    codes: np.ndarray

    @classmethod
    def of(cls, column: str) -> "Distinct":
        index: dict[str, int] = collections.defaultdict(itertools.count().__next__)
        codes = np.fromiter(map(index.__getitem__, column.split(JOINER)), np.int32)
        return cls(list(index), codes)

    def first_row(self, text: str) -> int:
        return int(np.argmax(self.codes == self.texts.index(text)))


def read_sheet(
    path: Path, data: bytes, separator: str | None, has_header: bool, header_line: int | None
) -> Sheet:
    """Splits a CSV file in UTF-8 into columns. Its start decides the separator and the header."""
    if hint := re.match(rb'"?sep=(.[\x80-\xbf]*)"?[\r\n]', data):
        separator, data = separator or hint[1].decode(), data[hint.end() - 1 :]
    separator, sample = _find_separator(path, data, separator)
    width = _usual_width(sample)
    if has_header:
        header = _find_header(path, sample, width, header_line)
    else:
        header = Row(0, [f"column {index + 1}" for index in range(width)])
    size, rows = max(width, _named_count(header)), _split(path, data, separator, width)
    chunks = iter(lambda: list(itertools.islice(rows, _ROWS_PER_CHUNK)), [])
    count = max(data.count(b"\n"), data.count(b"\r")) // _ROWS_PER_CHUNK + 1
    lines, parts = array.array("q"), []
    for chunk in with_progress(chunks, count, f"Reading {path}"):
        part = _columns(chunk) if all(len(cells) == size for _, cells in chunk) else []
        if not part or chunk[0][0] <= header.line or not _is_all_data(part, header):
            chunk = list(_data_rows(path, _tidied(chunk, separator), header, size))
            part = _columns(chunk)
        lines.extend([line for line, _ in chunk])
        parts += [part] if part else []
    columns = [JOINER.join(column) for column in zip(*parts, strict=True)]
    if columns and len(header.cells) == size - 1 and columns[-1].strip(JOINER):
        first = columns[0].split(JOINER)
        has_row_names = len(set(first)) == len(first) and not any(map(_FRACTION.fullmatch, first))
        columns = columns[has_row_names:]
        reading = "first is skipped as R's row names" if has_row_names else "last has no name"
        warn_once(
            f"{path}, line {header.line}: {size - 1} names for {size} columns, so the {reading}. "
            "If that is wrong, name every column."
        )
    return Sheet(separator, header, np.array(lines), columns)


def tidy_text(text: str) -> str:
    if not text.isascii():
        text = _INVISIBLE.sub("", unicodedata.normalize("NFC", text))
        text = _FULL_WIDTH.sub(lambda wide: chr(ord(wide[0]) - 0xFEE0), text)
    return " ".join(text.split())


def _joined(cells: Iterable[str]) -> str:
    """Tidies and joins cells. One call for all is much faster than one for each."""
    return tidy_text(JOINER.join(cells)).replace(" " + JOINER, JOINER).replace(JOINER + " ", JOINER)


def _columns(rows: list[Record]) -> list[str]:
    return [_joined(column) for column in zip(*[cells for _, cells in rows], strict=True)]


def _tidied(rows: Iterable[Record], separator: str) -> Iterator[Row]:
    for line, raw in rows:
        cells = _joined(raw).split(JOINER)
        if separator == " " and cells[0] == "#":
            cells[:2] = [" ".join(cells[:2])]
        if any(cells):
            yield Row(line, cells)


def _split(path: Path, data: bytes, separator: str, width: int = 0) -> Iterator[Record]:
    """The file's rows. Given their width, it also looks for rows that a stray quote has merged."""
    file = io.TextIOWrapper(io.BytesIO(data), "utf-8", newline="")
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
    line, has_warned = 1, False
    try:
        for cells in reader:
            if width and reader.line_num > line:
                quoted = "".join(cell for cell in cells if "\n" in cell or "\r" in cell)
                count = quoted.count(separator)
                breaks = len(re.findall(r"[\r\n][^\r\n]", quoted)) or 1
                fault = (
                    f"{path}, line {line}: a quote joins lines {line} to {reader.line_num} into "
                    'one row. If it is a stray one, remove it, or double it as in "12"" pipe".'
                )
                # In prose, a space follows a comma.
                if count - quoted.count(separator + " ") >= (width - 1) * breaks:
                    raise UserError(f"{fault} Otherwise remove the line break.")
                if count >= width - 1 and not has_warned:
                    warn_once(fault)
                    has_warned = True
            if cells:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, line {line}: {error}. Look for an unclosed quote.") from None


def _find_separator(path: Path, data: bytes, given: str | None) -> tuple[str, list[Row]]:
    """The separator that splits the first rows most regularly, and those rows."""
    count = len(data[:_SAMPLE_BYTES].splitlines()) + 100
    for tried in [(given,)] if given else [_SEPARATORS, (" ",)]:
        rows = {each: _tidied(_split(path, data, each), each) for each in tried}
        samples = {each: list(itertools.islice(rows[each], count)) for each in tried}
        best = max(samples, key=lambda each: _regularity(samples[each]))
        if _regularity(samples[best]) > 1:
            return best, samples[best]
        for each in tried:  # A stray quote may be the cause.
            list(itertools.islice(_split(path, data, each, width=2), count))
    raise UserError(
        f"{path} needs a header and rows with at least two columns. "
        'If they are not split by a comma, semicolon, tab, bar or space, give "separator".'
    )


def _usual_width(rows: list[Row]) -> int:
    return collections.Counter(len(row.cells) for row in rows).most_common(1)[0][0] if rows else 0


def _regularity(rows: list[Row]) -> int:
    """How many rows have the usual width. The right separator scores highest."""
    width = _usual_width(rows)
    return sum(len(row.cells) == width for row in rows) if width > 1 else 0


def _find_header(path: Path, rows: list[Row], width: int, header_line: int | None) -> Row:
    """The first row that fills the used columns, which a title does not."""
    full = [row.cells for row in rows if len(row.cells) == width]
    used = [i for i in range(width) if sum(bool(cells[i]) for cells in full) > 1]
    # One name may be missing: any among many, and otherwise that of a column of row numbers.
    needed = used[1:] if len(used) == 3 else used
    least = len(needed) - (len(used) > 3)
    found = [row for row in rows if sum(any(row.cells[i : i + 1]) for i in needed) >= least]
    found = [row for row in found if not row.cells[0].startswith("# ")] or found
    found = found if header_line is None else [row for row in rows if row.line == header_line]
    if not found:
        raise UserError(f'{path}: found no header row. Name every column, or give "header_line".')
    if header_line is None and _looks_like_data(found[0].cells, full):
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


def _named_count(header: Row) -> int:
    return max(index for index, name in enumerate(header.cells) if name) + 1


def _is_all_data(columns: list[str], header: Row) -> bool:
    """A quick test that no row is empty, a comment or the header."""
    first = set(columns[0].split(JOINER))
    return "#" not in columns[0] and first.isdisjoint(("", header.cells[0]))


def _data_rows(path: Path, rows: Iterator[Row], header: Row, size: int) -> Iterator[Row]:
    """The rows below the header, with `size` cells each, without comments or repeated headers."""
    named, filled = _named_count(header), sum(map(bool, header.cells))
    for row in rows:
        line, cells = row
        if line <= header.line or cells == header.cells:
            continue
        if cells[0].startswith("#"):
            is_short = len(cells) != len(header.cells) and sum(map(bool, cells)) < filled
            if is_short or [cells[0][1:].strip(), *cells[1:]] == header.cells:
                continue
        if len(cells) < named or any(cells[size:]):
            raise UserError(
                f"{path}, line {line}: {len(cells)} cells, but "
                + (f"the header on line {header.line} has" if header.line else "most rows have")
                + f" {named}. Fix or remove the line"
                + (', or give "header_line".' if header.line else ".")
            )
        yield row if len(cells) == size else Row(line, (cells + [""] * size)[:size])
