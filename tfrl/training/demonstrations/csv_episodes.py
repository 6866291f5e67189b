"""Finds which rows of a log form each episode, and refuses a log that leaves this in doubt."""

import re

import numpy as np

from tfrl.system.errors import UserError
from tfrl.training.demonstrations.csv_columns import BITS, Columns, as_flags, plain_name
from tfrl.worlds.tables.table import Column, Table

FORMAT_FLAG = "--demonstration_format"
_IGNORE = f'list the column under "ignore" in {FORMAT_FLAG}'
ID = "(id|ids|number|num|no|nr|index|idx)"
EPISODE = f"(episodes?|ep|trajectory|trajectories|traj|rollout){ID}?|eps{ID}"
STREAM = f"(env|environment|worker){ID}|env"
STEP = f"(time|episode)?steps?{ID}?"
_FLAG = "(is|was)?(episode)?({})s?(flags?)?"
ENDINGS = {
    "terminated": _FLAG.format("terminated|termination|terminal|terminate"),
    "truncated": _FLAG.format("truncated|truncation|truncate|timeout|timedout|timelimittruncated"),
    "done": _FLAG.format("done") + "|islast|episodeend(s|ed)?|endofepisode",
    "first": "isfirst|episodestarts?",
}
GOES_ON = "(is)?(notdone|nonterminal|notterminal|notterminated)s?"
_END_WORDS = ("done", "last", "end", "ended", "terminal", "terminated", "finished", "over")
CLOCK = r"t|ts|(date)?time|timestamp\w*|date|(created|logged)at|index|unnamed0|column1"
MAYBE_A_CLOCK = r".*(time|date|stamp|clock|tick|turn|frame).*"
_SECOND, _SUCCESSOR = "(s|state|obs|observation)2", "(next|successor).*"
SERIES = "game|run|trial|session|match|patient|seed"
_SERIES = f"({SERIES})s?(number|no|name)?"
_DATE = re.compile(r"(\d{1,4})[-/.](\d{1,2})[-/.](\d{1,4})(.*)")


class Episodes:
    """The order of a log's rows, from the columns that no space has taken."""

    def __init__(self, table: Table, columns: Columns, takes_turns: bool = False) -> None:
        """takes_turns: the rows are one agent's of several, so its steps may leave gaps."""
        self._table, self._columns, self._takes_turns = table, columns, takes_turns
        self.flags = {
            name: np.any([self._flags(each, name) for each in found], axis=0)
            for name, pattern in ENDINGS.items()
            if (found := columns.unread(pattern))
        }
        """Bool [rows], for each of `ENDINGS` that the file has."""
        if not self.flags.keys() & {"terminated", "done"}:
            for column in columns.unread(GOES_ON):
                if (goes_on := as_flags(column)) is not None:
                    table.note(column, "done where it is false")
                    self.flags["done"] = ~goes_on & ~column.is_in([""])
        self._never = np.zeros(len(table.lines), bool)
        self.ends = np.any([self._never, *(v for k, v in self.flags.items() if k != "first")], 0)
        self.label, self._step = self._take(EPISODE, "episode"), self._take(STEP, "step")
        self.steps = columns.numbers(self._step) if self._step else np.zeros(len(table.lines))
        if self._step:
            table.refuse_any(self._step, np.isnan(self.steps), "is no step's number.")
        places = np.unique(_codes(self.label, self._never) + 1j * self.steps)
        is_placed = self.label and self._step and len(places) == len(self.steps)
        self.stream = None if is_placed else self._take(STREAM, "environment")
        self._names = np.zeros(len(table.lines), object)

    @property
    def has_steps(self) -> bool:
        return self._step is not None

    @property
    def is_marked(self) -> bool:
        """Whether the file shows where an episode starts, however the one before it ended."""
        return bool(self.label or self._step or "first" in self.flags)

    @property
    def keys(self) -> np.ndarray:
        """[rows]: a number for each environment and episode that the columns name."""
        return _codes(self.stream, self._never) * len(self.ends) + _codes(self.label, self._never)

    def skips(self, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        """For pairs of rows: whether the steps show that the second is not the next decision."""
        rises = self.steps[after] - self.steps[before]
        return rises <= 0 if self._takes_turns else rises != 1

    def find(self, has_action: np.ndarray, has_successors: bool) -> list[np.ndarray]:
        """Each episode's rows. has_successors: whether they hold their next observation, so that
        their order can be checked by that.
        """
        keys = self.keys
        order = np.argsort(keys, kind="stable")
        groups = np.split(order, 1 + np.flatnonzero(np.diff(keys[order])))
        if self.label:
            episodes = [rows[np.argsort(self.steps[rows], kind="stable")] for rows in groups]
        else:
            episodes = [x for rows in groups for x in self._split(rows, has_action, has_successors)]
        for number, rows in enumerate(episodes):
            self._names[rows] = self.label.text(rows.min()) if self.label else number
            self.steps[rows] = self.steps[rows] if self._step else np.arange(len(rows))
        self._table.name_row = lambda row: (
            f" (episode {self._names[row]}, step {self.steps[row]:g}):"
        )
        # Rows that follow each other within an episode.
        before, after = (
            np.concatenate([x[part] for x in episodes]) for part in (slice(-1), slice(1, None))
        )
        if not has_successors:
            self._check_order(before, after, has_action)
        doubts = _Doubts(self._table, self._columns, before, after)
        if not self.flags.keys() - {"first"}:
            doubts.check_endings(before[has_action[after]], self.is_marked)
        if not (self._step or has_successors):
            doubts.check_order(has_labels=bool(self.label))
            doubts.check_streams(
                has_labels=bool(self.label), has_bounds=bool(self.label or self.flags)
            )
        return episodes

    def _flags(self, column: Column, name: str) -> np.ndarray:
        self._table.note(column, name)
        complaint = f"is neither true nor false. Write 1 and 0, or {_IGNORE}."
        self._table.refuse_any(column, column.is_word & ~column.is_in([*BITS]), complaint)
        values = np.nan_to_num(self._columns.numbers(column))
        complaint = f'is neither true nor false. If it does not say "{name}", {_IGNORE}.'
        self._table.refuse_any(column, ~np.isin(values, (0, 1)), complaint)
        return values > 0

    def _take(self, pattern: str, reading: str) -> Column | None:
        found = sorted(self._columns.unread(pattern), key=lambda x: x.name.lower() != reading)
        if found:
            self._table.note(found[0], reading)
        return found[0] if found else None

    def _split(
        self, rows: np.ndarray, has_action: np.ndarray, has_successors: bool
    ) -> list[np.ndarray]:
        """One environment's rows, cut where an episode ends."""
        rises = np.diff(self.steps[rows])
        if np.sum(rises == -1) > np.sum(rises == 1):  # The newest row comes first.
            rows, rises = rows[::-1], -rises[::-1]
        # A row without an action, after one that ends an episode, still belongs to that one.
        is_final = np.append(False, self.ends[rows[:-1]]) & ~has_action[rows]
        starts = (self.ends[rows] | is_final)[:-1] & ~is_final[1:]
        starts |= self.flags.get("first", self._never)[rows[1:]]
        if self._step:
            is_later = self.steps[rows[1:]] > self.steps.min()
            starts |= (rises <= 0) & ~(is_later & has_successors)
            is_repeat = (rises == 0) & is_later
            if is_repeat.any() and not has_successors:
                row = rows[1:][is_repeat][0]
                complaint = "repeats the step above it, so episodes seem to be interleaved. "
                complaint += "Name the column that tells them apart 'episode' or 'env_id'."
                raise UserError(self._table.fault(self._step, row, complaint))
        return np.split(rows, 1 + np.flatnonzero(starts))

    def _check_order(self, before: np.ndarray, after: np.ndarray, has_action: np.ndarray) -> None:
        title = self._step.name if self._step else "step"
        for index in np.flatnonzero(self.skips(before, after))[:1]:
            raise UserError(
                f"{self._table.place(after[index], title)} does not follow step "
                f"{self.steps[before[index]]:g}. Each episode needs every step, once. If it counts "
                f"something else, {_IGNORE}."
            )
        for row in before[self.ends[before] & has_action[after]][:1]:
            raise UserError(
                f"{self._table.place(row, 'episode')} goes on after this row has ended it. Give "
                "each episode a name of its own, and put its rows in order or give them a 'step'."
            )


class _Doubts:
    """Refuses to ignore a column that seems to say something else about the episodes."""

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
        for column in self._columns.unread(f"{CLOCK}|{MAYBE_A_CLOCK}"):
            times = self._times(column)
            falls = (each[self._after] < each[self._before] for each in times)
            fewest = min(falls, key=np.sum, default=np.zeros(0, bool))
            # Another kind of time, such as the time left, may fall too, but not all the way down.
            is_reversed = any(len(each) > 4 and (each[1:] < each[:-1]).all() for each in times)
            if re.fullmatch(CLOCK, plain_name(column.name)) or is_reversed:
                complaint = (
                    "is earlier than the row above. If it counts each episode's steps, name "
                )
                complaint += "the column 'step'. Otherwise sort the rows"
                self._refuse(column, self._after[np.flatnonzero(fewest)], complaint)
        for column in self._columns.unread(_SECOND if has_labels else f"{_SECOND}|{_SUCCESSOR}"):
            complaint = (
                "may be the next observation. Name the column next_ and the observation's name"
            )
            self._refuse(column, self._before, complaint)

    def check_streams(self, has_labels: bool, has_bounds: bool) -> None:
        """has_bounds: whether any column shows where episodes start or end."""
        id_names = _SERIES if has_labels else f"{_SERIES}|.+id"
        for column in self._columns.unread():
            texts, codes = column.distinct
            changes = codes[self._after] != codes[self._before]
            has_id_name = re.fullmatch(id_names, plain_name(column.name))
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
        if len(rows):
            raise UserError(self._table.fault(column, rows[0], f"{complaint}, or {_IGNORE}."))


def _codes(column: Column | None, default: np.ndarray) -> np.ndarray:
    """[rows]: a number for each label."""
    if column is None:
        return default.astype(int)
    return column.distinct[1][labelled_rows(column)].astype(int)


def labelled_rows(column: Column) -> np.ndarray:
    """[rows]: the row whose label counts for each. An empty label repeats the one above."""
    return np.maximum.accumulate(np.where(column.is_in([""]), 0, np.arange(len(column.cells))))
