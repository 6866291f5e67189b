"""A labelled table: typed feature columns and a class for each row."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tfrl.environment.datasets.cells import JOINER, Distinct, Sheet, read_sheet, tidy_text
from tfrl.environment.datasets.numbers import parse_column, parse_number, shapes_of
from tfrl.environment.datasets.progress import with_progress
from tfrl.system.decoding import read_text
from tfrl.system.errors import UserError, suggestion
from tfrl.system.messages import warn_once

_MAX_CATEGORIES = 100
_NO_VALUE = {"", "?", "na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "null", "#null!", "\\n"}
_DOUBTFUL = {"none", "nil", "missing", "-", "--", "\u2013", "\u2014"}
"""These are missing among numbers, but may well be the name of a class."""


@dataclass(frozen=True)
class Column:
    name: str
    values: np.ndarray
    """[rows]: a number, or an index into `categories`; NaN where missing."""
    categories: tuple[str, ...] = ()

    def text(self, value: float) -> str:
        if np.isnan(value):
            return "missing"
        return self.categories[int(value)] if self.categories else f"{value:.6g}"


@dataclass(frozen=True)
class Table:
    features: list[Column]
    label: Column


@dataclass(frozen=True)
class TableOptions:
    label: str | None = None
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    separator: str | None = None
    decimal: str | None = None
    header_line: int | None = None
    header: bool = True
    encoding: str | None = None
    missing: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise UserError(f'"decimal" must be "." or ",", not {self.decimal!r}.')
        if self.separator is not None and not (
            isinstance(self.separator, str) and len(self.separator) == 1
        ):
            raise UserError(f'"separator" must be one character, not {self.separator!r}.')
        if self.header not in (True, False) or (not self.header and self.header_line):
            raise UserError('"header" must be true or false, and true with "header_line".')
        try:
            "a".encode("utf-8" if self.encoding is None else self.encoding)
        except (LookupError, TypeError):
            raise UserError(
                f'"encoding" must be a name such as "cp1251", not {self.encoding!r}.'
            ) from None


def read_table(path: Path, options: TableOptions) -> Table:
    """Reads a CSV file, and types each feature column as numbers or categories."""
    try:
        advice = ' CSV, or give its "encoding"'
        data = read_text(path, options.encoding, "cp1252", advice).rstrip("\x1a").encode()
    except OSError as error:
        raise UserError(f'Cannot read {path}: {error.strerror}. Check "path".') from None
    sheet = read_sheet(path, data, options.separator, options.header, options.header_line)
    del data
    return _TableReader(path, sheet, options).read()


class _TableReader:
    def __init__(self, path: Path, sheet: Sheet, options: TableOptions) -> None:
        self._path, self._sheet, self._options = path, sheet, options
        self._lines = sheet.lines
        self._columns: dict[str, str] = {}
        named = itertools.zip_longest(sheet.header.cells[: len(sheet.columns)], sheet.columns)
        for index, (name, column) in enumerate(named):
            if not column.strip(JOINER) or (not name and _is_row_index(column.split(JOINER))):
                continue
            name = name or f"column {index + 1}"
            if name in self._columns:
                raise UserError(
                    f"{path}, line {sheet.header.line}: two columns are named '{name}'."
                )
            self._columns[name] = column
        if len(self._columns) < 2:
            raise UserError(f"{path} needs rows with a label and at least one feature.")

    def read(self) -> Table:
        options = self._options
        ignored, categorical = (
            self._named("ignore", options.ignore),
            self._named("categorical", options.categorical),
        )
        kept = [name for name in self._columns if name not in ignored]
        label = self._named("label", [options.label])[0] if options.label else (kept or [""])[-1]
        names = [name for name in kept if name != label]
        if not names:
            raise UserError(f'"ignore" leaves {self._path} no features.')
        self._columns = {name: self._blanked(self._columns[name]) for name in (*names, label)}
        self._drop_unlabelled(label)
        shapes = {
            name: shapes_of(self._columns[name])
            for name in with_progress(names, len(names), f"Finding the numbers in {self._path}")
        }
        numeric = {n for n in names if n not in categorical and self._is_numeric(n, shapes[n])}
        if options.header and options.header_line is None:
            place = f"{self._path}, line {self._sheet.header.line}"
            remedy = 'Give "header": false if it is, or "header_line" for the line of names.'
            if any(map(parse_number, numeric)):
                raise UserError(f"{place} looks like data, not a header. {remedy}")
            if label in Distinct.of(self._columns[label]).texts:
                warn_once(f"{place} is read as the header, but may be data. {remedy}")
        marks = {mark for name in numeric for mark in _required_marks(shapes[name])}
        features = [
            self._numbers(name, shapes[name], marks) if name in numeric else self._categories(name)
            for name in with_progress(names, len(names), f"Converting {self._path}")
        ]
        return Table(features, self._classes(label))

    def _named(self, option: str, wanted: Iterable[str]) -> list[str]:
        found = []
        for name in map(tidy_text, map(str, wanted)):
            alike = [each for each in self._columns if each.casefold() == name.casefold()]
            # A header may have been a comment, and a column without a name goes by its number.
            others = (f"#{name}", f"# {name}", name.removeprefix("# "), f"column {name}")
            alike = alike or [each for each in self._columns if each in others]
            if name not in self._columns and len(alike) != 1:
                raise UserError(
                    f"\"{option}\": {self._path} has no column '{name}'."
                    + (
                        suggestion(name, self._columns)
                        or f" It has {', '.join(self._columns)[:300]}."
                    )
                )
            found.append(name if name in self._columns else alike[0])
        return found

    def _blanked(self, column: str) -> str:
        """The column with empty cells for the user's own marks of a missing value."""
        if not (marks := set(self._options.missing or ())):
            return column
        return JOINER.join(["" if cell in marks else cell for cell in column.split(JOINER)])

    def _drop_unlabelled(self, label: str) -> None:
        cells = Distinct.of(self._columns[label])
        marks = {""} if self._options.missing == () else {*_NO_VALUE, "."}
        is_class = [text.lower() not in marks or text == "Na" for text in cells.texts]  # Sodium.
        kept = np.array(is_class)[cells.codes]
        if kept.all():
            return
        count = f"no class in {np.sum(~kept):,} of {len(kept):,} rows"
        fault = self._fault(label, int(kept.argmin()), f"counts as missing, which leaves {count}.")
        if not kept.any():
            raise UserError(f'{fault} Give another "label".')
        warn_once(f'{fault} They are left out. If it is a class, give "missing": [].')
        self._lines = self._lines[kept]
        for name, column in self._columns.items():
            self._columns[name] = JOINER.join(
                itertools.compress(column.split(JOINER), kept.tolist())
            )

    def _is_numeric(self, name: str, shapes: Distinct) -> bool:
        """Whether it holds only numbers. Numbers with words are refused, unless they are few."""
        is_number = np.array([bool(parse_number(shape)) for shape in shapes.texts])[shapes.codes]
        is_word = np.array([_is_word(shape) for shape in shapes.texts])[shapes.codes]
        if not is_word.any() or not is_number.any():
            return bool(is_number.any())
        fault = self._fault(
            name, int(is_word.argmax()), 'is not a number. Fix it, list it in "missing", '
            'list the column in "categorical", or give "header_line" if this line is a heading.',
        )  # fmt: skip
        cells = Distinct.of(self._columns[name])
        numbers, words = (np.unique(cells.codes[rows]) for rows in (is_number, is_word))
        is_measured = len(numbers) > 10 or not all(cells.texts[i].isdecimal() for i in numbers)
        is_measured &= self._options.missing != ()  # The user has said that nothing is missing.
        if is_number.sum() > is_word.sum() or (is_measured and len(numbers) > len(words)):
            raise UserError(fault)
        warn_once(f"{fault} Until then, the column's numbers are read as categories.")
        return False

    def _numbers(self, name: str, shapes: Distinct, file_marks: set[str]) -> Column:
        """A numeric column. Its decimal mark is the option's, else its own, else the file's."""
        required = _required_marks(shapes)
        marks = [self._options.decimal] if self._options.decimal else [*(required or file_marks)]
        mark = marks[0] if len(marks) == 1 or required else None
        for shape, found in zip(shapes.texts, map(parse_number, shapes.texts), strict=True):
            # Where commas separate cells and this one has none, a point is the decimal mark.
            is_plain = self._sheet.separator == "," and "," not in shape
            if mark and found and mark not in found:
                complaint = f"does not use the decimal mark '{mark}'. Use one mark."
            elif not mark and len(set(found.values())) > 1 and not is_plain:
                complaint = 'can be read two ways. Give "decimal": "." or ",".'
            else:
                continue
            raise UserError(self._fault(name, shapes.first_row(shape), complaint))
        values = parse_column(self._columns[name], shapes, mark or ".")
        if np.isinf(values).any():
            raise UserError(self._fault(name, int(np.isinf(values).argmax()), "is too large."))
        return Column(name, values)

    def _categories(self, name: str) -> Column:
        cells = Distinct.of(self._columns[name].casefold())
        column = _indexed(name, [None if x in ("", "?") else x for x in cells.texts], cells.codes)
        count = len(column.categories)
        if count > _MAX_CATEGORIES or count == len(cells.codes) > 10:
            raise UserError(
                f"{self._path}: column '{name}' holds {count} different texts, such as "
                f"'{column.categories[-1][:60]}', too many for a category. "
                'List it in "ignore", or make it numbers.'
            )
        return column

    def _classes(self, name: str) -> Column:
        cells = Distinct.of(self._columns[name])
        texts = [_whole_number(text) or text for text in cells.texts]
        column = _indexed(name, list(texts), cells.codes)
        counts = dict(zip(column.categories, np.bincount(column.values.astype(int)), strict=True))
        spellings: dict[str, str] = {}
        for cell, text in zip(cells.texts, texts, strict=True):
            if len(text) > 1 and spellings.setdefault(text.casefold(), text) != text:
                complaint = f"is also spelled '{spellings[text.casefold()]}'. Use one."
                raise UserError(self._fault(name, cells.first_row(cell), complaint))
            if counts[text] == 1:
                complaint = 'is the only row of its class. Remove it, or give another "label".'
                raise UserError(self._fault(name, cells.first_row(cell), complaint))
            if text.lower() in _DOUBTFUL and self._options.missing != ():
                complaint = f'is a class of {counts[text]:,} rows, unless listed in "missing".'
                warn_once(self._fault(name, cells.first_row(cell), complaint))
        if len(counts) < 2:
            raise UserError(f"{self._path}: column '{name}' has one class. Give another \"label\".")
        return column

    def _fault(self, name: str, row: int, complaint: str) -> str:
        cell = self._columns[name].split(JOINER, row + 1)[row]
        return f"{self._path}, line {self._lines[row]}, column '{name}': '{cell[:60]}' {complaint}"


def _is_word(cell: str) -> bool:
    return not (parse_number(cell) or cell.lower() in _NO_VALUE or cell.lower() in _DOUBTFUL)


def _required_marks(shapes: Distinct) -> dict[str, None]:
    """The decimal marks that some cell needs, in order of appearance."""
    parsed = map(parse_number, shapes.texts)
    return dict.fromkeys(mark for found in parsed if len(found) == 1 for mark in found)


def _is_row_index(cells: list[str]) -> bool:
    return all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells)


def _whole_number(cell: str) -> str | None:
    """Spells 1.0 as 1, so that both are one class. A code such as 038 stays as it is."""
    if cell.isdecimal():
        return None
    values = set(parse_number(cell).values())
    return str(int(*values)) if len(values) == 1 and min(values).is_integer() else None


def _indexed(name: str, texts: list[str | None], codes: np.ndarray) -> Column:
    categories = sorted({text for text in texts if text is not None})
    index = {category: float(number) for number, category in enumerate(categories)}
    values = np.array([np.nan if text is None else index[text] for text in texts])
    return Column(name, values[codes], tuple(categories))
