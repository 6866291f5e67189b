"""Reads a log's columns as arrays, one part of the file at a time."""

import collections
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from tfrl.training.demonstrations.csv_columns import as_flags
from tfrl.worlds.tables.table import NO_VALUE, Column, Table
from tfrl.worlds.tables.times import TIME_OF_DAY, likeliest, read_times

NUMBER, TEXT, TIME, FLAG = "number", "text", "time", "flag"
_FAULT_WORDS = (
    *("bad input", "bad data", "i/o timeout", "comm fail", "no data", "calc failed", "inf", "-inf"),
    *("#value!", "#div/0!", "#ref!", "#num!"),
)
_NO_TEXT = (*(each for each in NO_VALUE if each not in ("none", "nil", "-", "na")), *_FAULT_WORDS)
_FAULT_CODES = (-999, -9999, 9999, -99999, 99999, -999999, 999999, -32768, 32767, 65535)
_FAR = 3
"""A fault code lies this many times the others' range beyond it. Otherwise it is a reading."""
_FEW_TEXTS, _RARE, _FEW_FAILURES = 20, 0.05, 0.01


def kind_of(column: Column) -> str:
    """A few words among numbers are failed readings. Many, among few numbers, are categories."""
    is_failed = column.is_in([*NO_VALUE, *_FAULT_WORDS, "true", "false"])
    is_word, is_number = ~is_failed & ~column.is_number, column.is_number
    if is_number.any():
        is_word &= ~column.is_in(["bad", "error", "err", "fault", "invalid"])
    if is_word.sum() <= _RARE * (is_word.sum() + is_number.sum()):
        return NUMBER
    if len(column.cells.filter(is_number | _is_misspelled(column)).unique()) > _FEW_TEXTS:
        return NUMBER
    if column.is_in(["true", "false"]).sum() * _RARE > is_word.sum():
        return NUMBER
    times = read_times(Column("", column.cells.filter(is_word)[:1000]))
    return TIME if any(np.isfinite(each).mean() > 0.5 for each in times.values()) else TEXT


def _is_misspelled(column: Column) -> np.ndarray:
    """Bool [rows]: a number with something after it, such as a unit or its sign."""
    pattern = r"^[-+]?\d+([.,]\d+ ?| |-$)[^\d:]{0,8}$"
    return column.is_word & np.asarray(pc.match_substring_regex(column.cells, pattern))


class Readings:
    """One column. Call `add` for each part of the file, and then `finish`."""

    def __init__(self, name: str, kind: str, missing: Sequence[Any] = ()) -> None:
        """missing: further texts or numbers that stand for a failed reading."""
        self.name, self.kind = name, kind
        self._missing = [str(each).casefold() for each in missing]
        self._codes = [each for each in missing if isinstance(each, int | float)]
        self.values = np.empty(0)
        """[rows], NaN where the reading failed. A text is its place in `texts`."""
        self.texts: list[str] = []
        self.has_dates = False
        self._parts: dict[str, list[np.ndarray]] = collections.defaultdict(list)
        self._places: dict[str, int] = {}
        self._sizes: list[int] = []

    def add(self, table: Table) -> None:
        column, size = table.find(self.name), len(table.lines)
        found = self._read(table, column) if column else {}
        for order in {*self._parts, *found}:
            self._parts[order] += [
                np.full(n, np.nan) for n in self._sizes[len(self._parts[order]) :]
            ]
            self._parts[order].append(found.get(order, np.full(size, np.nan)))
        self._sizes.append(size)

    def finish(self) -> None:
        whole = {order: np.concatenate(self._parts.pop(order)) for order in sorted(self._parts)}
        counts = {order: np.isfinite(each).sum() for order, each in whole.items()}
        best = {
            order: each for order, each in whole.items() if counts[order] == max(counts.values())
        }
        self.values = likeliest(best) if len(best) > 1 else best.popitem()[1]
        self.has_dates = self.kind == TIME and max(counts, key=counts.__getitem__) != TIME_OF_DAY
        if self.kind == TEXT:  # So that the order of the rows has no say.
            order = np.argsort([each.casefold() for each in self.texts])
            self.texts = [self.texts[each] for each in order]
            self.values = relabelled(self.values, np.argsort(order))

    def _read(self, table: Table, column: Column) -> dict[str, np.ndarray]:
        if self.kind == TIME:
            return read_times(column)
        if self.kind == FLAG and (flags := as_flags(column)) is not None:
            return {"": flags.astype(float)}
        if self.kind == TEXT:
            texts, codes = column.distinct
            return {"": np.array([*map(self._place, texts)], float)[codes]}
        values = table.numbers(column)
        if np.isnan(values).mean() > _FEW_FAILURES:  # Taken for failures, these would bias the log.
            is_misspelled = _is_misspelled(column) & ~column.is_in(self._missing)
            complaint = "is not a plain number. Drop its unit, and put any sign first."
            table.refuse_any(
                column, is_misspelled & (is_misspelled.mean() > _FEW_FAILURES), complaint
            )
        if np.isnan(values).any():
            values[column.is_in(["true"])], values[column.is_in(["false"])] = 1, 0
        if self._missing:
            values[column.is_in(self._missing) | np.isin(values, self._codes)] = np.nan
        return {"": values}

    def _place(self, text: str) -> float:
        if (folded := text.casefold()) in _NO_TEXT or folded in self._missing:
            return np.nan
        if self._places.setdefault(folded, len(self.texts)) == len(self.texts):
            self.texts.append(text)
        return self._places[folded]


def relabelled(places: np.ndarray, new_places: Any) -> np.ndarray:
    """Looks places [rows] up in a list. NaN stays."""
    return np.append(new_places, np.nan)[np.nan_to_num(places, nan=-1).astype(int)]


def is_fault_code(values: np.ndarray) -> np.ndarray:
    """Bool [rows]: the numbers that historians write for a failure, if far from all others."""
    is_code = np.isin(values, _FAULT_CODES) | (np.abs(values) > 1e30)
    if not is_code.any() or not len(others := values[~is_code & np.isfinite(values)]):
        return np.zeros_like(is_code)
    margin = _FAR * np.ptp(others)
    return is_code & ((values < others.min() - margin) | (values > others.max() + margin))
