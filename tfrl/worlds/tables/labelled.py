"""Reads a table as typed features and a class for each row."""

import collections
import dataclasses
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tfrl.environment.table_layout import Layout
from tfrl.system.errors import UserError
from tfrl.worlds.tables.csv_header import tidy_text
from tfrl.worlds.tables.table import Column, Table, listed, parse_numbers

_MOST_CATEGORIES = 100
_NO_CLASS = ("", "?", "#n/a", "#na", "<na>", "#null!", "\\n")
_MAYBE_NO_CLASS = ("na", "n/a", "n.a.", "nan", "null", ".")
_SHORT_WORDS = ("y", "n", "t", "f", "m", "no", "ok", "on", "na")
_DASHES = ("-", "--", "\u2013", "\u2014")


class Values(NamedTuple):
    name: str
    values: np.ndarray
    """[rows]: a number, or an index into `categories`; NaN where missing."""
    categories: tuple[str, ...] = ()

    def text(self, value: float) -> str:
        if np.isnan(value):
            return "missing"
        return self.categories[int(value)] if self.categories else f"{value:.6g}"


class Labelled(NamedTuple):
    features: list[Values]
    label: Values
    description: list[str]


@dataclass(frozen=True)
class Roles:
    """What the user has said about the columns."""

    label: str | None = None
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    missing: tuple[str, ...] | None = None


def read_labelled(table: Table, roles: Roles, layout: Layout | None = None) -> Labelled:
    """layout: a run's columns, categories and classes, which are then matched by name."""
    is_used = _in_use(table)
    table, label, unlabelled = _with_classes(table, is_used, roles, layout)
    ignored = _named(table, "ignore", roles.ignore)
    categorical = _named(table, "categorical", roles.categorical)
    if layout:
        columns = [
            table.require(each.name, "The run was trained on it") for each in layout.features
        ]
        known = {x: each.categories for x, each in zip(columns, layout.features, strict=True)}
        numeric = [each for each in columns if not known[each]]
        for column in {*ignored} & {*columns} | {*categorical} & {*numeric}:
            raise UserError(
                f"The run reads the column '{column.name}' in another way. Take it out of "
                '"ignore" and "categorical", or train a new run.'
            )
    else:
        columns = [
            each for each in compress(table.columns, is_used) if each not in (*ignored, label)
        ]
        numeric = [x for x in columns if x not in categorical and _is_numeric(x, roles)]
        known = {}
    if not columns:
        raise UserError(f'{table.path} needs a label and a feature that is not in "ignore".')
    _check_header(table, [*columns, label], numeric)
    features = [
        _numbers(table, each, numeric)
        if each in numeric
        else _categories(table, each, known.get(each), each in categorical)
        for each in columns
    ]
    if layout:
        features = [x._replace(name=y.name) for x, y in zip(features, layout.features, strict=True)]
    classes = _classes(table, label, layout.classes if layout else None)
    lines = [*table.describe(), f"  Classes: {listed(classes.categories)}"]
    if unlabelled:
        lines.append(f"  Left out: {unlabelled:,} rows without a class")
    return Labelled(features, classes, lines)


def _named(table: Table, option: str, names: tuple[str, ...]) -> list[Column]:
    return [table.require(tidy_text(name), f'"{option}"') for name in names]


def _in_use(table: Table) -> list[bool]:
    """Whether each column holds something other than row numbers."""
    used = [not x.is_empty and (x.has_name or not _numbers_rows(x)) for x in table.columns]
    for name, count in collections.Counter(x.name for x in compress(table.columns, used)).items():
        if count > 1:
            raise UserError(
                f"{table.path}, line {table.header_line}: two columns are named '{name}'."
            )
    return used


def _numbers_rows(column: Column) -> bool:
    texts, codes = column.distinct
    is_index = all(map(str.isdecimal, texts)) or (len(texts) > 10 and column.is_word.any())
    return bool(is_index and len(texts) == len(codes))


def _with_classes(
    table: Table, is_used: list[bool], roles: Roles, layout: Layout | None
) -> tuple[Table, Column, int]:
    """The table's rows that have a class, its label, and the number of the other rows."""
    ignored = _named(table, "ignore", roles.ignore)
    if roles.label:
        (label,) = _named(table, "label", (roles.label,))
    elif layout:
        label = table.require(layout.label, "It is the run's label")
    elif not (rest := [x for x in compress(table.columns, is_used) if x not in ignored]):
        raise UserError(f'{table.path} needs rows with a label that is not in "ignore".')
    else:
        label = rest[-1]
    place, marks = table.columns.index(label), pa.array(roles.missing or (), pa.large_string())
    cells = [
        pc.if_else(pc.is_in(x.cells, marks), "", x.cells) if roles.missing else x.cells
        for x in table.columns
    ]
    label = Column(label.name, cells[place])
    is_missing = label.is_in([""] if roles.missing == () else _NO_CLASS)
    if roles.missing != ():
        is_doubtful = label.is_in(_MAYBE_NO_CLASS) & np.asarray(pc.not_equal(label.cells, "Na"))
        is_dash = label.is_in(_DASHES) & ~label.is_in(["+"]).any()
        for row in np.flatnonzero(is_doubtful | is_dash)[:1]:
            complaint = (
                f'may be a class or a missing label. Give "missing": [] in {table.format.flag} to '
                f'make it a class, or "missing": ["{label.text(row)}"] to leave such rows out.'
            )
            table.format.refuse(table.fault(label, row, complaint))
        is_missing = is_missing | is_doubtful
    if is_missing.all():
        raise UserError(
            f"{table.path}: no row has a class in '{label.name}'. Give another \"label\"."
        )
    columns = [
        Column(x.name, each.filter(~is_missing) if is_missing.any() else each, x.has_name)
        for x, each in zip(table.columns, cells, strict=True)
    ]
    table = dataclasses.replace(table, columns=columns, lines=table.lines[~is_missing])
    return table, columns[place], int(is_missing.sum())


def _check_header(table: Table, columns: list[Column], numeric: list[Column]) -> None:
    given = table.format
    if not given.header or given.header_line is not None:
        return
    message = (
        f"{table.path}, line {table.header_line} looks like data, not a header. In {given.flag}, "
        'give "header": false if it is, or "header_line" for the line of names.'
    )
    if Column("", pa.array([each.name for each in numeric], pa.string())).is_number.any():
        raise UserError(message)
    recurs = [each.name in each.distinct[0] for each in columns if each not in numeric]
    if recurs[-1] and not numeric and 2 * sum(recurs) > len(recurs):
        given.refuse(message)


_NO_NUMBER = (
    'is not a number. Fix it, list it in "missing", list the column in "categorical", or give '
    '"header_line" if this line is a heading.'
)


def _is_numeric(column: Column, roles: Roles) -> bool:
    """Whether it holds measurements. A few codes among words, as in 1, 2, many, are categories."""
    if not column.is_word.any() or not column.is_number.any():
        return bool(column.is_number.any())
    texts, codes = column.distinct
    counts, words = (np.unique(codes[rows]) for rows in (column.is_number, column.is_word))
    is_measured = len(counts) > 10 or not all(texts[code].isdecimal() for code in counts)
    is_measured &= roles.missing != () and len(counts) > len(words)
    return bool(is_measured or column.is_number.sum() > column.is_word.sum())


def _numbers(table: Table, column: Column, numeric: list[Column]) -> Values:
    table.refuse_any(column, column.is_word, _NO_NUMBER)
    table.note(column, "numbers")
    return Values(column.name, table.numbers(column, numeric))


def _categories(
    table: Table, column: Column, known: tuple[str, ...] | None, is_listed: bool
) -> Values:
    """is_listed: whether "categorical" names it, which keeps codes such as AA and Aa apart."""
    table.note(column, "categories")
    if known:
        keeps_case = any(each != each.casefold() for each in known)
    else:
        keeps_case = table.format.is_strict and _has_cased_codes(table, column, is_listed)
    spell = str if keeps_case else str.casefold
    texts = [None if each in ("", "?") else spell(each) for each in column.distinct[0]]
    found = _indexed(table, column, texts, known)
    count = len(found.categories)
    if not known and (count > _MOST_CATEGORIES or count == len(found.values) > 10):
        raise UserError(
            f"{table.path}: column '{column.name}' holds {count} different texts, such as "
            f"'{found.categories[-1][:60]}', too many for a category. "
            'List it in "ignore", or make it numbers.'
        )
    return found


def _has_cased_codes(table: Table, column: Column, is_listed: bool) -> bool:
    """Whether short codes differ only in their case. It refuses those unless they are listed."""
    spellings: dict[str, str] = {}
    for code, text in enumerate(column.distinct[0]):
        is_code = len(text) <= 2 and text.casefold() not in _SHORT_WORDS
        if is_code and (other := spellings.setdefault(text.casefold(), text)) != text:
            complaint = (
                f"is also spelled '{other}'. Use one, or list the column in \"categorical\" to "
                "keep them apart."
            )
            table.refuse_any(column, (column.distinct[1] == code) & (not is_listed), complaint)
            return True
    return False


def _classes(table: Table, column: Column, known: tuple[str, ...] | None) -> Values:
    table.note(column, "the label")
    texts, codes = _class_names(column.distinct[0]), column.distinct[1]
    found = _indexed(table, column, list(texts), known)
    if known:
        return found
    spellings: dict[str, str] = {}
    for code, text in enumerate(texts):
        if len(text) > 1 and (other := spellings.setdefault(text.casefold(), text)) != text:
            table.refuse_any(column, codes == code, f"is also spelled '{other}'. Use one.")
    indices = found.values.astype(int)
    complaint = 'is the only row of its class. Remove it, or give another "label".'
    table.refuse_any(column, np.bincount(indices)[indices] == 1, complaint)
    if len(found.categories) < 2:
        raise UserError(
            f"{table.path}: column '{column.name}' has one class. Give another \"label\"."
        )
    return found


def _class_names(texts: list[str]) -> list[str]:
    """Spells 1.0 as 1, so that both are one class. A code such as 038 stays as it is."""
    column = Column("", pa.array(texts))
    point, comma = (parse_numbers(column.cells, column.fits[mark], mark) for mark in ".,")
    return [
        str(int(low)) if low == high and low.is_integer() and not text.isdecimal() else text
        for text, low, high in zip(texts, np.fmin(point, comma), np.fmax(point, comma), strict=True)
    ]


def _indexed(
    table: Table, column: Column, texts: list[str | None], known: tuple[str, ...] | None
) -> Values:
    """texts: what each of the column's distinct cells stands for. known: the run's categories."""
    categories = known or tuple(sorted({text for text in texts if text is not None}))
    index = {None: np.nan} | {text: float(number) for number, text in enumerate(categories)}
    values = np.array([index.get(text, -1) for text in texts])[column.distinct[1]]
    complaint = (
        f'is new to the run, which knows {listed(categories)}. Rename it, list it in "missing", '
        "or train a new run."
    )
    table.refuse_any(column, values < 0, complaint)
    return Values(column.name, values, categories)
