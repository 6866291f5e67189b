"""Reads a CSV file into a `Table`, in the forms that spreadsheets and data libraries save."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tfrl.system.errors import UserError
from tfrl.system.files import open_text, read_text
from tfrl.worlds.tables import csv_header
from tfrl.worlds.tables.csv_header import Row, split_rows, tidy_text
from tfrl.worlds.tables.table import Column, Table, TableFormat

PART_SIZE = 1 << 25
"""In characters."""
_MOST_LINES_IN_A_CELL = 1000
_STAND_IN = "\x1f"
"""Replaces a separator beyond ASCII, which Arrow does not take."""


def read_csv(path: Path, given: TableFormat) -> Table:
    text = read_text(path, given.encoding, _encoding_remedy(given))
    return next(_tables(path, given, iter([text.replace("\r\n", "\n").replace("\r", "\n")])))


def read_csv_in_parts(path: Path, given: TableFormat) -> Iterator[Table]:
    """Consecutive rows under the same header, so that memory need not hold all their text."""
    return _tables(path, given, _parts_of_text(path, given))


def _parts_of_text(path: Path, given: TableFormat) -> Iterator[str]:
    with contextlib.suppress(UnicodeError), open_text(path, given.encoding) as file:
        text = file.read(PART_SIZE).removeprefix("\ufeff")
        while "\0" not in text:
            lines = [text, file.readline()]
            quote_count = text.count('"') + lines[1].count('"')
            while quote_count % 2 and len(lines) < _MOST_LINES_IN_A_CELL:
                lines.append(file.readline())
                quote_count += lines[-1].count('"')
            yield "".join(lines)
            if not (text := file.read(PART_SIZE)):
                return
    read_text(path, given.encoding, _encoding_remedy(given))  # Its error names the line.


def _encoding_remedy(given: TableFormat) -> str:
    return f'Save it as UTF-8 CSV, or give its "encoding" in {given.flag}, such as "cp1252".'


def _tables(path: Path, given: TableFormat, texts: Iterator[str]) -> Iterator[Table]:
    """texts: consecutive whole lines of the file."""
    text, hint = next(texts), None
    if found := re.match(r'"?sep=(.)"?.*', text):  # Excel's first line.
        hint, text = found[1], text[found.end() :]
    if not (start := csv_header.find_separator(path, text, given.separator or hint)):
        if quoted := re.search(r'(^|[,;|\t ])"[^"\n]*\n', text, re.MULTILINE):
            raise UserError(_stray_quote(path, text.count("\n", 0, quoted.start()) + 1))
        raise UserError(
            f"{path} needs a header and rows with at least two columns. If they are not split by "
            f'a comma, semicolon, tab, bar or space, give "separator" in {given.flag}.'
        )
    separator, sample = start
    header = csv_header.find_header(path, sample, given)
    width = max(csv_header.usual_width(sample), _named_count(header))
    has_quoted_start = re.match(rf'(.*\n){{{header.line}}}\s*"', text) is not None
    first_line = 1
    while text := text.rstrip("\x1a"):
        cells, lines, others = _parse(path, text, first_line, separator, width, given)
        first_line += text.count("\n")
        del text

        # Arrow's rows are data, unless they are above the header or start as other rows do.
        starts = pc.or_(pc.starts_with(cells[0], "#"), pc.equal(cells[0], header.cells[0]))
        is_odd = np.asarray(starts) | (lines <= header.line)
        odd = zip(*(each.filter(is_odd).to_pylist() for each in cells), strict=True)
        others += [Row.of(n, row, separator) for n, row in zip(lines[is_odd], odd, strict=True)]
        others = [row for row in sorted(others) if _is_data(path, row, header, width, given)]
        is_filled = np.any([np.asarray(pc.not_equal(each, "")) for each in cells], axis=0)
        kept = np.append(np.flatnonzero(is_filled & ~is_odd), len(lines) + np.arange(len(others)))
        lines = np.append(lines, np.array([row.line for row in others], int))
        kept = kept[np.argsort(lines[kept], kind="stable")]
        for index, each in enumerate(cells):
            more = pa.array(["".join(row.cells[index : index + 1]) for row in others], each.type)
            cells[index] = pa.concat_arrays([each, more]).take(kept)
        columns = _named(path, header, cells, has_quoted_start, given)
        yield Table(path, given, separator, header.line, columns, lines[kept])
        text = next(texts, "")


def _parse(
    path: Path, text: str, first_line: int, separator: str, width: int, given: TableFormat
) -> tuple[list[pa.Array], np.ndarray, list[Row]]:
    """The columns and the lines of the rows with `width` cells, and the rows of other widths."""
    delimiter = separator if separator.isascii() else _STAND_IN
    text, has_quotes = text.replace(separator, delimiter), '"' in text
    if separator == " " or (has_quotes and re.search(f'(^|{re.escape(delimiter)}) +"', text, re.M)):
        # Arrow would keep the spaces that start a cell, and then not see its quote.
        start = f'(?:^|(?<={re.escape(delimiter)})) *("[^"]*(?:""[^"]*)*")?'
        text = re.sub(start, lambda cell: cell[1] or "", text, flags=re.MULTILINE)
    ragged: dict[int, str] = {}

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        ragged[row.number - 1] = row.text
        return "skip"

    names = list(map(str, range(width)))
    try:
        parsed = pyarrow.csv.read_csv(
            pa.BufferReader(text.encode()),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=1 << 23, column_names=names),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
        )
    except pa.ArrowInvalid:
        raise UserError(f"{path} has a row of over 8 MB. Look for an unclosed quote.") from None
    places = np.delete(np.arange(len(parsed) + len(ragged)), np.array([*ragged], int))
    spanning = {place: row.replace('"', "") for place, row in ragged.items() if "\n" in row}
    for column in parsed.columns if has_quotes else ():
        has_break = np.asarray(pc.match_substring(column, "\n"))
        for place, cell in zip(
            places[has_break], column.filter(has_break).to_pylist(), strict=True
        ):
            spanning[place] = spanning.get(place, "") + cell
    heights = np.ones(len(places) + len(ragged), int)
    heights[[*spanning]] += np.array([each.count("\n") for each in spanning.values()], int)
    lines = np.cumsum(heights) - heights + first_line
    for place, quoted in sorted(spanning.items()):
        # Rows that a stray quote has swallowed bring their separators with them.
        if quoted.count(delimiter) >= (width - 1) * (len(re.findall(r"\n[^\n#]", quoted)) or 1):
            given.refuse(_stray_quote(path, lines[place]))
    others = [
        row
        for place, row_text in ragged.items()
        for row in split_rows(path, row_text.replace(delimiter, separator), separator, lines[place])
    ]
    cells = parsed.columns
    del parsed  # So that each column is freed as it is replaced.
    for index, each in enumerate(cells):
        cells[index] = tidied(pc.replace_substring(each, _STAND_IN, separator).combine_chunks())
    return cells, lines[places], others


def _stray_quote(path: Path, line: int) -> str:
    return (
        f"{path}, line {line}: a quote joins this line and the next into one row. If it is a "
        'stray one, remove it, or double it as in "12"" pipe". Otherwise remove the line break.'
    )


def tidied(cells: pa.Array) -> pa.Array:
    if not pc.any(pc.match_substring_regex(cells, "[^ -~]|^ | $|  ")).as_py():
        return cells
    encoded = cells.dictionary_encode()
    texts = [*map(tidy_text, encoded.dictionary.to_pylist())]
    return pa.array(texts, cells.type).take(encoded.indices)


def _named_count(header: Row) -> int:
    return max(index for index, name in enumerate(header.cells) if name) + 1


def _is_data(path: Path, row: Row, header: Row, width: int, given: TableFormat) -> bool:
    """False for titles, comments and repeated headers. Raises for a row that does not fit."""
    line, cells = row
    if line <= header.line or cells == header.cells or not any(cells):
        return False
    if cells[0].startswith("#"):
        is_short = sum(map(bool, cells)) < sum(map(bool, header.cells))
        is_short &= len(cells) != len(header.cells)
        if is_short or [cells[0][1:].strip(), *cells[1:]] == header.cells:
            return False
    if len(cells) < (named := _named_count(header)) or any(cells[width:]):
        usual = f"the header on line {header.line} has" if header.line else "most rows have"
        other = f', or give "header_line" in {given.flag}' if header.line else ""
        raise UserError(
            f"{path}, line {line}: {len(cells)} cells, but {usual} {named}. "
            f"Fix or remove the line{other}."
        )
    return True


def _named(
    path: Path, header: Row, cells: list[pa.Array], has_quoted_start: bool, given: TableFormat
) -> list[Column]:
    """The columns with their names. One that has neither a name nor any text is left out."""
    names = header.cells[: len(cells)]
    if len(names) == len(cells) - 1 and not Column("", cells[-1]).is_empty:
        # R leaves out the name of its row names, which it quotes unless it is told not to.
        first = cells[0].to_pylist()
        has_fraction = any(re.fullmatch(r"[+-]?\d*[.,]\d+([eE][+-]?\d+)?", x) for x in first)
        has_row_names = len(set(first)) == len(first) and not has_fraction
        may_be_data = Column("", cells[0]).is_number.all() and not has_quoted_start
        if not has_row_names or (may_be_data and first != [str(i + 1) for i in range(len(first))]):
            given.refuse(
                f"{path}, line {header.line}: {len(names)} names for {len(cells)} columns. "
                "Name every column."
            )
        cells = cells[1:] if has_row_names else cells
    columns = [
        Column(name or f"column {index + 1}", each, bool(name))
        for index, (name, each) in enumerate(zip(names + [""] * len(cells), cells, strict=False))
    ]
    return [each for each in columns if each.has_name or not each.is_empty]
