"""Finds which rows of a log form each episode, and refuses a log that leaves this in doubt."""

import numpy as np

from tfrl.system.errors import UserError
from tfrl.training.demonstrations.csv_columns import BITS, Columns, as_flags
from tfrl.training.demonstrations.csv_doubts import Doubts
from tfrl.worlds.tables.table import Column, Table

_ID = "(id|ids|number|num|no|nr|index|idx)"
_EPISODE = f"(episodes?|ep|trajectory|trajectories|traj|rollout){_ID}?|eps{_ID}"
_STREAM = f"(env|environment|worker){_ID}|env"
_STEP = f"(time|episode)?steps?{_ID}?"
_FLAG = "(is|was)?(episode)?({})s?(flags?)?"
_ENDINGS = {
    "terminated": _FLAG.format("terminated|termination|terminal|terminate"),
    "truncated": _FLAG.format("truncated|truncation|truncate|timeout|timedout|timelimittruncated"),
    "done": _FLAG.format("done") + "|islast|episodeend(s|ed)?|endofepisode",
    "first": "isfirst|episodestarts?",
}
_GOES_ON = "(is)?(notdone|nonterminal|notterminal|notterminated)s?"


class Episodes:
    """The order of a log's rows, from the columns that no space has taken."""

    def __init__(self, table: Table, columns: Columns) -> None:
        self._table, self._columns = table, columns
        self.flags = {
            name: np.any([self._flags(each, name) for each in found], axis=0)
            for name, pattern in _ENDINGS.items()
            if (found := columns.unread(pattern))
        }
        """Bool [rows], for each of `_ENDINGS` that the file has."""
        for column in (
            () if self.flags.keys() & {"terminated", "done"} else columns.unread(_GOES_ON)
        ):
            if (goes_on := as_flags(column)) is not None:
                table.note(column, "done where it is false")
                self.flags["done"] = ~goes_on & ~column.is_in([""])
        self._never = np.zeros(len(table.lines), bool)
        self.ends = np.any([self._never, *(v for k, v in self.flags.items() if k != "first")], 0)
        self._label, self._step = self._take(_EPISODE, "episode"), self._take(_STEP, "step")
        self.steps = columns.numbers(self._step) if self._step else np.zeros(len(table.lines))
        if self._step:
            table.refuse_any(self._step, np.isnan(self.steps), "is no step's number.")
        places = np.unique(_codes(self._label, self._never) + 1j * self.steps)
        is_placed = self._label and self._step and len(places) == len(self.steps)
        self._stream = None if is_placed else self._take(_STREAM, "environment")
        self._names = np.zeros(len(table.lines), object)

    @property
    def has_steps(self) -> bool:
        return self._step is not None

    @property
    def is_marked(self) -> bool:
        """Whether the file shows where an episode starts, however the one before it ended."""
        return bool(self._label or self._step or "first" in self.flags)

    def find(self, has_action: np.ndarray, has_successors: bool) -> list[np.ndarray]:
        """Each episode's rows. has_successors: whether they hold their next observation, so that
        their order can be checked by that.
        """
        keys = _codes(self._stream, self._never) * len(self.ends) + _codes(self._label, self._never)
        order = np.argsort(keys, kind="stable")
        groups = np.split(order, 1 + np.flatnonzero(np.diff(keys[order])))
        if self._label:
            episodes = [rows[np.argsort(self.steps[rows], kind="stable")] for rows in groups]
        else:
            episodes = [x for rows in groups for x in self._split(rows, has_action, has_successors)]
        for number, rows in enumerate(episodes):
            self._names[rows] = self._label.text(rows.min()) if self._label else number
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
        doubts = Doubts(self._table, self._columns, before, after)
        if not self.flags.keys() - {"first"}:
            doubts.check_endings(before[has_action[after]], self.is_marked)
        if not (self._step or has_successors):
            doubts.check_order(has_labels=bool(self._label))
            doubts.check_streams(
                has_labels=bool(self._label), has_bounds=bool(self._label or self.flags)
            )
        return episodes

    def _flags(self, column: Column, name: str) -> np.ndarray:
        self._table.note(column, name)
        complaint = f"is neither true nor false. Write 1 and 0, or {self._ignore}."
        self._table.refuse_any(column, column.is_word & ~column.is_in([*BITS]), complaint)
        values = np.nan_to_num(self._columns.numbers(column))
        complaint = f'is neither true nor false. If it does not say "{name}", {self._ignore}.'
        self._table.refuse_any(column, ~np.isin(values, (0, 1)), complaint)
        return values > 0

    def _take(self, pattern: str, reading: str) -> Column | None:
        found = sorted(self._columns.unread(pattern), key=lambda x: x.name.lower() != reading)
        for column in found[:1]:
            self._table.note(column, reading)
        return found[0] if found else None

    @property
    def _ignore(self) -> str:
        return f'list the column under "ignore" in {self._table.format.flag}'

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
            for row in () if has_successors else rows[1:][is_repeat][:1]:
                complaint = "repeats the step above it, so episodes seem to be interleaved. "
                complaint += "Name the column that tells them apart 'episode' or 'env_id'."
                raise UserError(self._table.fault(self._step, row, complaint))
        return np.split(rows, 1 + np.flatnonzero(starts))

    def _check_order(self, before: np.ndarray, after: np.ndarray, has_action: np.ndarray) -> None:
        title = self._step.name if self._step else "step"
        for index in np.flatnonzero(self.steps[after] - self.steps[before] != 1)[:1]:
            raise UserError(
                f"{self._table.place(after[index], title)} does not follow step "
                f"{self.steps[before[index]]:g}. Each episode needs every step, once. If it counts "
                f"something else, {self._ignore}."
            )
        for row in before[self.ends[before] & has_action[after]][:1]:
            raise UserError(
                f"{self._table.place(row, 'episode')} goes on after this row has ended it. Give "
                "each episode a name of its own, and put its rows in order or give them a 'step'."
            )


def _codes(column: Column | None, default: np.ndarray) -> np.ndarray:
    """[rows]: a number for each label. An empty label repeats the one above."""
    if column is None:
        return default.astype(int)
    above = np.maximum.accumulate(np.where(column.is_in([""]), 0, np.arange(len(default))))
    return column.distinct[1][above].astype(int)
