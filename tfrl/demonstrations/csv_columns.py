"""Finds the columns of a CSV file that hold an array of a space, and reads their numbers."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from tfrl.environment.datasets.cells import JOINER, Sheet
from tfrl.environment.datasets.numbers import parse_column, parse_number, shapes_of
from tfrl.spaces.action_values import entry_name
from tfrl.system.errors import UserError

_FLAGS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_EMPTY = {"", "na", "n/a", "nan", "none", "null"}
_LIST_NOISE = re.compile(r"(np\.\w+|array)(?=\()|dtype=\w+|[\[\](),;]")


def plain_name(name: str) -> str:
    """One spelling for stock[0], Stock 0, stock0 and stock_0."""
    return re.sub(r"[\W_]+|(?<=[^\W\d_])(?=\d)", "_", name.casefold()).strip("_")


class Columns:
    """A sheet's columns by name."""

    def __init__(self, path: Path, sheet: Sheet) -> None:
        self._path, self._sheet = path, sheet
        self._places: dict[str, list[int]] = {}
        for index, name in enumerate(sheet.header.cells[: len(sheet.columns)]):
            self._places.setdefault(plain_name(name), []).append(index)
        self.titles: dict[str, str] = {}
        """The file's own name for each entry that has been read."""
        self.locate: Callable[[int, str], str] = lambda row, title: (
            f"{path}, line {sheet.lines[row]}: column '{title}'"
        )

    def texts(self, names: Sequence[str]) -> list[str] | None:
        """The cells of the first of these columns that exists."""
        found = next(filter(None, map(self._find, names)), None)
        return self._sheet.columns[found[0]].split(JOINER) if found else None

    def numbers(
        self,
        name: str,
        size: int,
        aliases: Sequence[str] = (),
        words: Sequence[str] = (),
        start: int = 0,
    ) -> np.ndarray | None:
        """[rows, size], NaN where empty; None without such columns. words count from `start`."""
        known = _FLAGS | {word.casefold(): str(start + i) for i, word in enumerate(words)}
        for each in (*aliases, name):
            first = 0 if self._find(f"{each}_0") else 1
            if all(places := [self._find(f"{each}_{first + i}") for i in range(size)]):
                if self._find(f"{each}_{first + size}"):
                    raise UserError(
                        f"{self._path} has more columns of '{each}' than the {size} of its space."
                    )
                indices = [found[0] for found in places]
                table = np.column_stack([self._read(index, known) for index in indices])
            elif found := self._find(each):
                indices = found * size
                is_list = size > 1 or re.search(r"\[|,\)", self._sheet.columns[found[0]])
                table = (
                    self._lists(found[0], size) if is_list else self._read(found[0], known)[:, None]
                )
            else:
                continue
            for entry, index in enumerate(indices):
                self.titles[entry_name(name, size, entry)] = self._sheet.header.cells[index]
            return table
        return None

    def required(
        self,
        name: str,
        size: int,
        aliases: Sequence[str],
        words: Sequence[str] = (),
        start: int = 0,
    ) -> np.ndarray:
        if (table := self.numbers(name, size, aliases, words, start)) is not None:
            return table
        wanted = f"the columns {name}[0] to {name}[{size - 1}]" if size > 1 else f"a column {name}"
        raise UserError(
            f"{self._path}, line {self._sheet.header.line}: the spaces need {wanted}. "
            f"The file has {', '.join(self._sheet.header.cells)[:300]}."
        )

    def _find(self, name: str) -> list[int]:
        if len(found := self._places.get(plain_name(name), [])) > 1:
            titles = " and ".join(f"'{self._sheet.header.cells[index]}'" for index in found)
            raise UserError(f"{self._path}: the columns {titles} mean the same. Remove one.")
        return found

    def _read(self, index: int, words: dict[str, str]) -> np.ndarray:
        cells = self._sheet.columns[index].casefold().split(JOINER)
        column = JOINER.join(words.get(cell, cell) for cell in cells)
        shapes = shapes_of(column)
        readings = {shape: parse_number(shape) for shape in shapes.texts if shape not in _EMPTY}
        mark = self._decimal_mark(index)
        for shape, found in readings.items():
            is_open = not mark and "," in shape and len(set(found.values())) > 1
            if is_open or (mark or ".") not in found:
                problem = "can be read two ways. Use a decimal point" if is_open else "is no number"
                problem = "mixes decimal marks. Use one" if found and not is_open else problem
                raise self._fault(index, shapes.first_row(shape), problem)
        return (
            parse_column(column, shapes, mark or ".") if readings else np.full(len(cells), np.nan)
        )

    def _decimal_mark(self, index: int) -> str | None:
        """The one that this column's cells need or, failing that, those of the others."""
        columns = self._sheet.columns
        for column in [columns[index], *(columns if re.search("[.,]", columns[index]) else ())]:
            for found in map(parse_number, shapes_of(column).texts):
                if len(found) == 1:
                    return next(iter(found))
        return None

    def _lists(self, index: int, size: int) -> np.ndarray:
        """Cells that each hold a whole array, as pandas and the csv module print one."""
        cells = self._sheet.columns[index].casefold().split(JOINER)
        table = np.full((len(cells), size), np.nan)
        for row, cell in ((row, cell) for row, cell in enumerate(cells) if cell not in _EMPTY):
            parts = [_FLAGS.get(each, each) for each in _LIST_NOISE.sub(" ", cell).split()]
            try:
                table[row] = np.array(parts, float).reshape(size)
            except ValueError:
                raise self._fault(index, row, f"is not a list of {size} numbers") from None
        return table

    def _fault(self, index: int, row: int, problem: str) -> UserError:
        cell = self._sheet.columns[index].split(JOINER)[row]
        place = self.locate(row, self._sheet.header.cells[index])
        return UserError(f"{place} has '{cell[:60]}', which {problem}.")
