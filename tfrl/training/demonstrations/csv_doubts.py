"""Refuses to ignore a log's column that seems to say something else about its episodes."""

import re

import numpy as np

from tfrl.system.errors import UserError
from tfrl.training.demonstrations.csv_columns import Columns, as_flags, plain_name
from tfrl.worlds.tables.table import Column, Table

_END_WORDS = ("done", "last", "end", "ended", "terminal", "terminated", "finished", "over")
_CLOCK = r"t|ts|(date)?time|timestamp\w*|date|(created|logged)at|index|unnamed0|column1"
_MAYBE_A_CLOCK = r".*(time|date|stamp|clock|tick|turn|frame).*"
_STREAM = "(game|run|trial|session|match|patient|seed)s?(number|no|name)?"
_DATE = re.compile(r"(\d{1,4})[-/.](\d{1,2})[-/.](\d{1,4})(.*)")


class Doubts:
    def __init__(
        self, table: Table, columns: Columns, before: np.ndarray, after: np.ndarray
    ) -> None:
        """before, after: [pairs], the rows that were found to follow each other in an episode."""
        self._table, self._columns, self._before, self._after = table, columns, before, after

    def check_endings(self, goes_on: np.ndarray, is_marked: bool) -> None:
        """For a log without a known ending. goes_on: the rows that another decision follows."""
        for column in self._columns.unread():
            flags = as_flags(column)
            if flags is None:
                is_ticked = column.is_in(["x", ""]).all()
                flags = column.is_in(["x"] if is_ticked else _END_WORDS)
            elif is_marked and flags[goes_on].all():  # As a discount is: 0 only at an end.
                flags = ~flags
            if not (flags.all() or (is_marked and flags[goes_on].any())):
                complaint = "may mark an episode's end. Give a column 'terminated' or 'truncated' "
                complaint += "that is true on each episode's last row"
                self._refuse(column, np.flatnonzero(flags), complaint)

    def check_order(self, has_labels: bool) -> None:
        """For a log that only the order of its rows puts in order."""
        for column in self._columns.unread(f"{_CLOCK}|{_MAYBE_A_CLOCK}"):
            times = self._times(column)
            falls = (each[self._after] < each[self._before] for each in times)
            fewest = min(falls, key=np.sum, default=np.zeros(0, bool))
            # Another kind of time, such as the time left, may fall too, but not all the way down.
            is_reversed = any(len(each) > 4 and (each[1:] < each[:-1]).all() for each in times)
            if re.fullmatch(_CLOCK, plain_name(column.name)) or is_reversed:
                complaint = (
                    "is earlier than the row above. If it counts each episode's steps, name "
                )
                complaint += "the column 'step'. Otherwise sort the rows"
                self._refuse(column, self._after[np.flatnonzero(fewest)], complaint)
        successors = "(s|state|obs|observation)2" + "|(next|successor).*" * (not has_labels)
        for column in self._columns.unread(successors):
            complaint = (
                "may be the next observation. Name the column next_ and the observation's name"
            )
            self._refuse(column, self._before, complaint)

    def check_streams(self, has_labels: bool, has_bounds: bool) -> None:
        """has_bounds: whether any column shows where episodes start or end."""
        for column in self._columns.unread():
            texts, codes = column.distinct
            changes = codes[self._after] != codes[self._before]
            has_id_name = re.fullmatch(
                _STREAM + "|.+id" * (not has_labels), plain_name(column.name)
            )
            # Whatever its name: each value fills one block of rows.
            is_in_blocks = not has_bounds and changes.sum() == len(texts) - 1
            if (has_id_name or is_in_blocks) and 2 * len(texts) <= len(codes):
                complaint = "differs from the row above, within an episode. If it tells episodes "
                complaint += "or environments apart, name the column 'episode' or 'env_id'"
                self._refuse(column, self._after[changes], complaint)
            if not has_bounds and all(text.isdecimal() for text in texts) and len(texts) > 2:
                counts = np.array(texts, float)[codes]
                restarts = counts[self._after] == counts.min()
                if (restarts | (counts[self._after] == counts[self._before] + 1)).all():
                    complaint = "starts again, as a count of steps would. Name the column 'step'"
                    self._refuse(column, self._after[restarts], complaint)

    def _times(self, column: Column) -> list[np.ndarray]:
        """The readings [rows] of a column of times, in a form that sorts. A date has two."""
        texts, codes = column.distinct
        if all(dates := [_DATE.fullmatch(text) for text in texts]):
            parts = [
                [
                    *(x.zfill(4) for x in each.groups()[:3]),
                    *(x.zfill(2) for x in re.findall(r"\d+", each[4])),
                ]
                for each in dates
                if each
            ]
            orders = [(0, 1, 2)] if texts[0][:4].isdecimal() else [(2, 1, 0), (2, 0, 1)]
            return [
                np.array([" ".join([*(x[i] for i in order), *x[3:]]) for x in parts])[codes]
                for order in orders
            ]
        return [self._table.numbers(column)] if column.is_number.all() else []

    def _refuse(self, column: Column, rows: np.ndarray, complaint: str) -> None:
        for row in rows[:1]:
            ignore = f'list the column under "ignore" in {self._table.format.flag}'
            raise UserError(self._table.fault(column, row, f"{complaint}, or {ignore}."))
