"""A table of text, whose columns are read as numbers or as texts on request."""

import functools
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrl.system.errors import UserError, suggestion
from tfrl.system.messages import warn_once

NO_VALUE = (
    *("", "?", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "null", "#null!", "\\n"),
    *("none", "nil", "missing", "-", "--", "\u2013", "\u2014"),
)
"""What stands for a missing value among numbers, in lower case."""
_MOST_NAMES_SHOWN = 40
_CURRENCY, _SIGN = "[$€£¥]", "[-+\u2212]"


@dataclass(frozen=True)
class TableFormat:
    """What the user has said about a file. The rest is found from the file."""

    flag: str = "--env_kwargs"
    """Where these settings are given, for messages."""
    separator: str | None = None
    decimal: str | None = None
    header_line: int | None = None
    header: bool = True
    encoding: str | None = None
    is_strict: bool = True

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise UserError(f'"decimal" must be "." or ",", not {self.decimal!r}.')
        if self.separator is not None and not (
            isinstance(self.separator, str) and re.fullmatch(r'[^"\r\n\0]', self.separator)
        ):
            raise UserError(f'"separator" must be one character, not {self.separator!r}.')
        if not isinstance(self.header_line, int | None):
            raise UserError(f'"header_line" must be a whole number, not {self.header_line!r}.')
        if self.header not in (True, False) or (not self.header and self.header_line):
            raise UserError('"header" must be true or false, and true with "header_line".')
        try:
            "a".encode("utf-8" if self.encoding is None else self.encoding)
        except (LookupError, TypeError):
            raise UserError(
                f'"encoding" must be a name such as "cp1251", not {self.encoding!r}.'
            ) from None

    def refuse(self, ambiguity: str) -> None:
        """Raises, except for a run that has trained on a guess."""
        if self.is_strict:
            raise UserError(ambiguity)
        warn_once(f"This run reads its table by a guess. {ambiguity}")


class Column:
    def __init__(self, name: str, cells: pa.Array, has_name: bool = True) -> None:
        """has_name: false if the header has none, and `name` only gives the column's number."""
        self.name, self.cells, self.has_name = name, cells, has_name

    @property
    def is_empty(self) -> bool:
        return not pc.any(pc.not_equal(self.cells, "")).as_py()

    def text(self, row: int | np.integer) -> str:
        return self.cells[int(row)].as_py()

    def is_in(self, texts: Iterable[str]) -> np.ndarray:
        """Bool [rows]: whether the cell, in lower case, is one of these."""
        return np.asarray(pc.is_in(pc.utf8_lower(self.cells), pa.array(texts, pa.string())))

    @functools.cached_property
    def distinct(self) -> tuple[list[str], np.ndarray]:
        """The different texts in order of appearance, and each row's index into them."""
        encoded = self.cells.dictionary_encode()
        return encoded.dictionary.to_pylist(), np.asarray(encoded.indices)

    @functools.cached_property
    def fits(self) -> dict[str, np.ndarray]:
        """For each decimal mark, bool [rows]: whether the cell is a number with it."""
        return {mark: _fit_numbers(self.cells, mark) for mark in ".,"}

    @property
    def is_number(self) -> np.ndarray:
        return self.fits["."] | self.fits[","]

    @functools.cached_property
    def is_word(self) -> np.ndarray:
        """Bool [rows]: whether the cell is neither a number nor missing."""
        return ~(self.is_number | (self.is_number.all() or self.is_in(NO_VALUE)))

    @functools.cached_property
    def is_numeric(self) -> bool:
        return not self.is_word.any()

    @functools.cached_property
    def needed_mark(self) -> str | None:
        """The decimal mark of the first number that allows only one."""
        rows = np.flatnonzero(self.fits["."] != self.fits[","])
        if not rows.size:
            return None
        return "," if self.fits[","][rows[0]] else "."


@dataclass
class Table:
    path: Path
    format: TableFormat
    separator: str
    """Empty for Parquet."""
    header_line: int
    columns: list[Column]
    lines: np.ndarray
    """[rows]: where each row starts in the file."""

    def __post_init__(self) -> None:
        self._readings: dict[Column, str] = {}
        self._marks: dict[Column, str] = {}
        self.name_row: Callable[[int], str] = lambda row: ","
        """What messages say about a row, after its line."""

    def find(self, name: str) -> Column | None:
        """The column with this name, in another letter case or written as a comment if need be."""
        others = (f"#{name}", f"# {name}", name.removeprefix("# "), f"column {name}")
        found = (
            [each for each in self.columns if each.name == name]
            or [each for each in self.columns if each.name.casefold() == name.casefold()]
            or [each for each in self.columns if each.name in others]
        )
        return found[0] if len(found) == 1 else None

    def require(self, name: str, reason: str) -> Column:
        if column := self.find(name):
            return column
        names = [each.name for each in self.columns]
        hint = suggestion(name, names) or f" It has {listed(names)}."
        raise UserError(f"{reason}: {self.path} has no column '{name}'.{hint}")

    def numbers(self, column: Column, peers: Sequence[Column] | None = None) -> np.ndarray:
        """[rows], NaN where a cell is no number.

        The decimal mark is the stated one, or the column's own, or that of the numeric `peers`.
        """
        mark = self.format.decimal or column.needed_mark
        is_open: Any = False if mark else _matches(column.cells, "[.,]") & column.is_number
        if np.any(is_open):
            marks = {each.needed_mark for each in peers or self.columns if each.is_numeric}
            if len(marks := marks - {None}) == 1:
                mark = marks.pop()
            elif self.separator == ",":  # A point is then decimal, and only a comma leaves doubt.
                is_open &= np.asarray(pc.match_substring(column.cells, ","))
        if not mark:
            advice = f'Give "decimal": "." or "," in {self.format.flag}.'
            self.refuse_any(column, is_open, f"can be read two ways. {advice}")
        is_known = column.fits[mark := mark or "."]
        complaint = f"does not use the decimal mark '{mark}'. Use one mark."
        self.refuse_any(column, column.is_number & ~is_known, complaint)
        values = parse_numbers(column.cells, is_known, mark)
        self.refuse_any(column, np.isinf(values), "is too large.")
        self._marks[column] = mark
        return values

    def refuse_any(self, column: Column, is_faulty: np.ndarray | bool, complaint: str) -> None:
        if np.any(is_faulty):
            raise UserError(self.fault(column, int(np.argmax(is_faulty)), complaint))

    def fault(self, column: Column, row: int, complaint: str) -> str:
        return f"{self.place(row, column.name)}: '{column.text(row)[:60]}' {complaint}"

    def place(self, row: int, name: str) -> str:
        return f"{self.path}, {self.unit} {self.lines[row]}{self.name_row(row)} column '{name}'"

    @property
    def unit(self) -> str:
        """What `lines` count."""
        return "line" if self.separator else "row"

    def note(self, column: Column, reading: str) -> None:
        """Records what a column was read as, for `describe`."""
        if (other := self._readings.setdefault(column, reading)) != reading:
            raise UserError(
                f"{self.path}: the column '{column.name}' could be read as {other} or as "
                f"{reading}. Give each a column with its exact name."
            )

    @property
    def unread(self) -> list[Column]:
        return [each for each in self.columns if each not in self._readings]

    def describe(self) -> list[str]:
        """Lines for the console: how each column was read, and which were ignored."""
        groups: dict[str, list[str]] = {}
        for column in filter(self._readings.__contains__, self.columns):
            comma = ", with a decimal comma" if self._marks.get(column) == "," else ""
            groups.setdefault(self._readings[column] + comma, []).append(column.name)
        split = f", split at {self.separator!r}" if self.separator else ""
        return [
            f"Table: {len(self.lines):,} rows of {self.path.name}{split}",
            *(f"  Read as {reading}: {listed(names)}" for reading, names in groups.items()),
            f"  Ignored: {listed([each.name for each in self.unread])}",
        ]


def listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMES_SHOWN
    shown = ", ".join(names[:_MOST_NAMES_SHOWN]) or "none"
    return f"{shown} and {more:,} more" if more > 0 else shown


def _fit_numbers(cells: pa.Array, mark: str) -> np.ndarray:
    """Bool [rows]: whether the cell is a number, if `mark` is the decimal mark.

    It may have digit groups, a currency sign or a percent sign.
    """
    gap = f"[{'.,'.replace(mark, '')} '\u2019]"
    whole = rf"\d+|[1-9]\d{{0,2}}({gap}\d{{2,3}})*{gap}\d{{3}}"
    digits = rf"(({whole})([{mark}]\d*)?|[{mark}]\d+)([eE]{_SIGN}?\d+)?"
    amount = f"({_SIGN}?( ?{_CURRENCY} ?)?|{_CURRENCY} ?{_SIGN}){digits}( ?%)?( ?{_CURRENCY})?"
    return _matches(cells, rf"^'*({amount}|({_CURRENCY} ?)?\({amount}\)( ?{_CURRENCY})?)$")


def parse_numbers(cells: pa.Array, fits: np.ndarray, mark: str) -> np.ndarray:
    """[rows]: the values of the cells that fit, and NaN for the others."""
    values, scales = np.full(len(cells), np.nan), np.ones(fits.sum())
    cells = cells.filter(fits)
    if _matches(cells, noise := f"[^-+0-9eE{mark}]").any():
        scales = np.where(_matches(cells, r"\("), -1, 1) / np.where(_matches(cells, "%"), 100, 1)
        cells = pc.replace_substring_regex(pc.replace_substring(cells, "\u2212", "-"), noise, "")
    values[fits] = scales * np.asarray(pc.replace_substring(cells, mark, ".").cast(pa.float64()))
    return values


def _matches(cells: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(cells, pattern))
