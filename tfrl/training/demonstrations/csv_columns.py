"""Finds the columns of a log by their many spellings, and reads them as arrays."""

import re
from collections.abc import Sequence

import numpy as np

from tfrl.spaces.action_values import entry_name
from tfrl.system.errors import UserError
from tfrl.worlds.tables.csv_header import tidy_text
from tfrl.worlds.tables.table import NO_VALUE, Column, Table, listed

_TRUE, _FALSE = ("true", "t", "yes", "y"), ("false", "f", "no", "n")
BITS = dict.fromkeys(_TRUE, "1") | dict.fromkeys(_FALSE, "0")
_LIST_NOISE = re.compile(r"(np\.\w+|array)(?=\()|dtype=\w+|[\[\](),;]")


def plain_name(name: str) -> str:
    """One spelling for next_stock[0], Next stock 0 and nextStock0."""
    name = re.sub(r"^([^']+)'(?=[\W\d_]*$)", r"\1prime", name.casefold())
    return re.sub(r"[\W_]+", "", re.sub(r"(?<=\d)[\W_]+(?=\d)", "x", name))


class Columns:
    def __init__(self, table: Table, ignored: Sequence[str], heads: set[str]) -> None:
        """heads: the spaces' names, which may differ from each other only in their case."""
        self._table, self._heads = table, heads
        self._ignored = [table.require(tidy_text(name), '"ignore"') for name in ignored]
        self._by_name: dict[str, list[Column]] = {}
        for column in self.unread():
            self._by_name.setdefault(plain_name(column.name), []).append(column)
        self.titles: dict[str, str] = {}
        """The file's own name for each entry that has been read."""

    def unread(self, pattern: str = ".*") -> list[Column]:
        """The columns that are neither read nor ignored, and whose plain names match."""
        rest = (each for each in self._table.unread if each not in self._ignored)
        return [each for each in rest if re.fullmatch(pattern, plain_name(each.name))]

    def find(self, names: Sequence[str], size: int, reading: str) -> list[Column]:
        """A column for each of an array's entries, or one for all, under the first name found."""
        for name in names:
            first = 0 if self._named(f"{name}_0") else 1
            entries = [x for i in range(size + 1) for x in self._named(f"{name}_{first + i}")]
            if len(entries) > size:
                raise UserError(
                    f"{self._table.path} has more columns of '{name}' than the {size} of its space."
                )
            is_whole = len(entries) == size and not self._named(f"{name}_{first + size}")
            if found := entries if is_whole else self._named(name):
                for entry, column in enumerate(found * (size // len(found))):
                    self._table.note(column, reading)
                    self.titles[entry_name(reading, size, entry)] = column.name
                return found
        return []

    def require(self, names: Sequence[str], size: int, head: str) -> list[Column]:
        if found := self.find(names, size, head):
            return found
        wanted = f"the columns {head}[0] to {head}[{size - 1}]" if size > 1 else f"a column {head}"
        table = self._table
        raise UserError(
            f"{table.path}, line {table.header_line}: the spaces need {wanted}. "
            f"The file has {listed([each.name for each in table.columns])}."
        )

    def array(self, columns: list[Column], size: int) -> np.ndarray:
        """[rows, size], NaN where empty."""
        first = columns[0]
        if len(columns) < size or (
            first.is_word.any() and re.search(r"\[|,\)", first.text(first.is_word.argmax()))
        ):
            return self._lists(first, size)
        return np.column_stack([self.numbers(each) for each in columns])

    def numbers(self, column: Column) -> np.ndarray:
        """[rows], NaN where empty. True is 1."""
        values = self._table.numbers(column)
        if column.is_word.any():
            values[column.is_in(_TRUE)], values[column.is_in(_FALSE)] = 1, 0
            self._table.refuse_any(column, column.is_word & np.isnan(values), "is not a number.")
        return values

    def choices(
        self, column: Column, names: Sequence[str], start: int, form: str | None
    ) -> np.ndarray:
        """[rows, 1]: a Discrete's values, from a column of all names or of all indices."""
        table, (texts, codes) = self._table, column.distinct
        by_name = start + np.array([_index_of(text, names) for text in texts])[codes]
        is_name, is_filled = ~np.isnan(by_name), ~column.is_in(NO_VALUE)
        are_names = is_name.any() and is_name[is_filled].all()
        if form == "indices" or not (are_names or form):
            is_mixed = is_name & column.is_word
            if is_mixed.any() and not form:
                complaint = (
                    f"is none of the names {listed(names)}. Use only names, or only indices."
                )
                table.refuse_any(column, is_filled & ~is_name, complaint)
            return self.array([column], 1)
        table.refuse_any(column, is_filled & ~is_name, f"is none of the names {listed(names)}.")
        if not form and column.is_number[is_name].all():
            by_index = table.numbers(column)
            if np.isin(by_index[is_name], start + np.arange(len(names))).all():
                complaint = (
                    "may be an action's name or its index. "
                    f'Give "actions": "names" or "indices" in {table.format.flag}.'
                )
                table.refuse_any(column, is_name & (by_index != by_name), complaint)
        return by_name[:, None]

    def _named(self, name: str) -> list[Column]:
        found = self._by_name.get(plain_name(name), [])
        if len(self._heads & {each.name for each in found}) == len(found) > 1:
            return [each for each in found if each.name == name]
        if len(found) > 1:
            titles = " and ".join(f"'{each.name}'" for each in found)
            raise UserError(f"{self._table.path}: the columns {titles} mean the same. Remove one.")
        return found

    def _lists(self, column: Column, size: int) -> np.ndarray:
        """Cells that each hold a whole array, as pandas and the csv module print one."""
        texts, codes = column.distinct
        values = np.full((len(texts), size), np.nan)
        for code, text in enumerate(map(str.lower, texts)):
            parts = [BITS.get(each, each) for each in _LIST_NOISE.sub(" ", text).split()]
            try:
                values[code] = np.nan if text in NO_VALUE else np.array(parts, float).reshape(size)
            except ValueError:
                self._table.refuse_any(column, codes == code, f"is not a list of {size} numbers.")
        return values[codes]


def as_flags(column: Column) -> np.ndarray | None:
    """Bool [rows], if the column holds only true, false and empty cells."""
    is_true = column.is_in([*_TRUE, "1", "1.0", "1,0"])
    return (
        is_true if (is_true | column.is_in([*_FALSE, *NO_VALUE, "0", "0.0", "0,0"])).all() else None
    )


def _index_of(text: str, names: Sequence[str]) -> float:
    """The place of the one name that the text spells, if need be in another case, or NaN."""
    for spell in (str, str.casefold, lambda x: re.sub(r"^\+|[.,]0+$", "", x)):
        if found := [i for i, name in enumerate(names) if spell(tidy_text(name)) == spell(text)]:
            return found[0] if len(found) == 1 else np.nan
    return np.nan
