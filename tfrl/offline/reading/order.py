"""Puts a log's rows in order, and finds where its episodes end and where its times have gaps."""

from collections.abc import Mapping

import numpy as np

from tfrl.offline.reading.readings import TIME, Readings
from tfrl.offline.reading.roles import GOES_ON, Roles
from tfrl.system.errors import UserError
from tfrl.training.demonstrations.csv_episodes import FORMAT_FLAG
from tfrl.worlds.tables.times import DAY

_GAP = 1.5
"""Times the usual interval."""
_MOST_GAPS, _MOST_DISORDER = 0.25, 0.02
_MANY_EPISODES = 20
_REMEDY = f'If each row follows the one above regardless, list it under "ignore" in {FORMAT_FLAG}.'


class Order:
    """All its arrays are [N], in the order of `rows`."""

    def __init__(self, roles: Roles, columns: Mapping[str, Readings]) -> None:
        self._roles, self._columns = roles, columns
        self.notes: list[str] = []
        clocks, dated = self._clocks()
        labels = [columns[each].values for each in (*roles.streams, *roles.episodes)]
        keys = _keys(labels, len(columns[roles.actions[0]].values))
        self.rows = self._in_order(keys, clocks)
        """Into the file's."""
        self.times = clocks[dated][self.rows] if dated else np.empty(0)
        has_action = np.any([np.isfinite(self._column(each)) for each in roles.actions], 0)
        self._flags = {
            kind: np.any([self._column(each) > 0 for each in found], 0)
            for kind, found in roles.flags.items()
            if found
        }
        if GOES_ON in self._flags:
            self._flags.setdefault("done", ~self._flags.pop(GOES_ON))
        self.has_episodes = bool(roles.episodes or self._flags)
        """Otherwise `episode` only counts streams."""
        self.is_last = self._last_rows(keys[self.rows], has_action, clocks)
        """Of an episode."""
        self.episode = np.cumsum(np.append(False, self.is_last[:-1]), dtype=np.int32)
        self.is_gap = np.zeros_like(self.is_last)
        """Between this row and the next."""
        for index, (name, clock) in enumerate(clocks.items()):
            self._add_gaps(name, clock[self.rows], must_be_regular=not index)
        if not clocks and not roles.successors:
            self.notes.append("No column is a time, so each row is taken to follow the one above")
        self.is_terminated = self._terminations()

    def _column(self, name: str) -> np.ndarray:
        return self._columns[name].values[self.rows]

    def _clocks(self) -> tuple[dict[str, np.ndarray], str]:
        """The one that decides the order comes first. Also the name of one with dates, if any."""
        roles = self._roles
        found = [self._columns[each] for each in roles.clocks]
        dates = [each for each in found if each.has_dates]
        hours = [each for each in found if each.kind == TIME and not each.has_dates]
        clocks = {each.name: each.values for each in found if roles.is_step(each.name)}
        if dates:
            seconds = dates[0].values
            is_split = hours and not np.any(np.nan_to_num(seconds) % DAY)
            clocks[dates[0].name] = seconds + hours[0].values if is_split else seconds
        elif hours:
            clocks[hours[0].name] = seconds = hours[0].values.copy()
            seconds[np.isfinite(seconds)] = np.unwrap(seconds[np.isfinite(seconds)], period=DAY)
        numbers = [each for each in found if each.kind != TIME and each.name not in clocks]
        # A count of the rows says least: a file may have got it after it was sorted or thinned.
        numbers.sort(key=lambda each: bool(np.all(np.diff(each.values) == 1)))
        return clocks | {each.name: each.values for each in numbers}, dates[0].name if dates else ""

    def _in_order(self, keys: np.ndarray, clocks: dict[str, np.ndarray]) -> np.ndarray:
        """A clock that is only set back now and then, as for the winter, leaves the rows alone."""
        rows = np.argsort(keys, kind="stable")
        if not clocks:
            return rows
        name, clock = next(iter(clocks.items()))
        clock = _filled(clock)
        rises = np.diff(clock[rows])[np.diff(keys[rows]) == 0]
        if np.sum(rises < 0) > np.sum(rises > 0):
            rows, rises = len(keys) - 1 - np.argsort(keys[::-1], kind="stable"), -rises
        may_restart = self._roles.is_step(name) and not self._roles.episodes
        if np.sum(rises < 0) > _MOST_DISORDER * len(rises) and not may_restart:
            return np.lexsort((clock, keys))
        return rows

    def _last_rows(
        self, keys: np.ndarray, has_action: np.ndarray, clocks: dict[str, np.ndarray]
    ) -> np.ndarray:
        never = np.zeros(len(keys), bool)
        ends = np.any([never, *(v for k, v in self._flags.items() if k != "first")], 0)
        # A row without an action, after one that ends an episode, holds its last observation.
        is_final = np.append(False, ends[:-1]) & ~has_action
        starts = (ends | is_final)[:-1] & ~is_final[1:]
        starts |= self._flags.get("first", never)[1:] | (np.diff(keys) != 0)
        for name in filter(self._roles.is_step, clocks):
            steps = clocks[name][self.rows]
            restarts = (np.diff(steps) <= 0) & (steps[1:] == np.nanmin(steps)) & ~starts
            starts |= restarts
            self.has_episodes |= bool(restarts.any())
        return np.append(starts, True)

    def _add_gaps(self, name: str, clock: np.ndarray, must_be_regular: bool) -> None:
        rises, within = np.diff(clock), ~self.is_last[:-1]
        if not len(known := rises[within & np.isfinite(rises)]):
            return
        usual = np.median(known)
        is_gap = within & ~((rises > 0) & (rises <= _GAP * usual))
        problem = ""
        if np.mean(known == 0) > _MOST_GAPS:
            problem = "repeats, so the rows seem to be of several units. Name the column that "
            problem += f'tells them apart as "stream" in {FORMAT_FLAG}.'
        elif is_gap.sum() > _MOST_GAPS * within.sum():
            problem = f"is irregular: {is_gap.sum():,} rows do not follow at its usual interval."
        if problem and must_be_regular and not self._roles.successors:
            raise UserError(f"{self._roles.path}: the time '{name}' {problem} {_REMEDY}")
        if not problem:
            self.is_gap[:-1] |= is_gap
            unit = " s" * (self._columns[name].kind == TIME)
            self.notes.append(f"{name} advances by {usual:,.6g}{unit}. Gaps: {is_gap.sum():,}")

    def _terminations(self) -> np.ndarray:
        """True on the last row of each episode whose ending was a true one."""
        flags, count = self._flags, self.episode[-1] + 1

        def in_episode(values: np.ndarray) -> np.ndarray:
            return self.is_last & (np.bincount(self.episode, values, count) > 0)[self.episode]

        if "terminated" in flags:
            return in_episode(flags["terminated"])
        if "done" in flags:
            ended = in_episode(flags["done"])
        elif self.has_episodes and count >= _MANY_EPISODES:
            ended = self.is_last & (self.episode < count - 1)  # The log may stop within its last.
        else:
            return np.zeros_like(self.is_last)
        if "truncated" in flags:
            return ended & ~in_episode(flags["truncated"])
        lengths = np.bincount(self.episode)
        is_longest = lengths == lengths.max()
        is_limit = is_longest.sum() > max(1, 0.02 * count) and lengths.max() > 1
        if is_limit:
            self.notes.append(
                f"Episodes of {lengths.max():,} rows count as truncated, the others as terminated"
            )
            return ended & ~is_longest[self.episode]
        self.notes.append("No column is 'terminated', and the episodes are taken to be so")
        return ended


def _keys(labels: list[np.ndarray], count: int) -> np.ndarray:
    """[N]: a number for each combination of labels. An empty label repeats the one above."""
    keys = np.zeros(count, np.int64)
    for each in labels:
        distinct, codes = np.unique(_filled(each), return_inverse=True)
        keys = keys * len(distinct) + codes
    return keys


def _filled(values: np.ndarray) -> np.ndarray:
    is_known = np.isfinite(values)
    return values[
        np.maximum.accumulate(np.where(is_known, np.arange(len(values)), is_known.argmax()))
    ]
