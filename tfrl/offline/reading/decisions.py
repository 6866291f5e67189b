"""Finds a log's whole decisions: the rows with an observation, action, reward and outcome."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfrl.offline.reading.order import Order
from tfrl.offline.reading.readings import TEXT, Readings, is_fault_code, relabelled
from tfrl.offline.reading.reward_function import rewards_of
from tfrl.offline.reading.roles import Roles
from tfrl.system.errors import UserError
from tfrl.training.demonstrations.csv_episodes import FORMAT_FLAG

_FEWEST_DECISIONS = 100
_STANDS_OUT, _SAME = 3, 0.999


class Decisions:
    """Its arrays are [N], in the order of time."""

    def __init__(
        self,
        roles: Roles,
        read: dict[str, Readings],
        lines: np.ndarray,
        function: Callable[..., Any] | None,
    ) -> None:
        """read: it is emptied, so that no column is held twice. function: of the reward."""
        self._roles, order = roles, Order(roles, read)
        self.texts = {name: each.texts for name, each in read.items() if each.kind == TEXT}
        self.columns = {name: read.pop(name).values[order.rows] for name in list(read)}
        """Each one's `Readings.values`."""
        self.lines, self.times, self.notes = lines[order.rows], order.times, order.notes
        self.episode, self.has_episodes = order.episode, order.has_episodes
        self._is_last, self.is_terminated = order.is_last, order.is_terminated
        self._has_next = ~order.is_last & ~order.is_gap
        del order
        self._failures = self._count_failures()
        if roles.successors:
            self._add_successors()

        is_seen, has_action = self._is_whole(roles.observed), self._is_whole(roles.actions)
        has_outcome = self._has_next & np.roll(is_seen, -1)
        if function:
            wanted = is_seen & has_action & (has_outcome | self._is_last)
            given = self.columns, self.texts, wanted, self._has_next, self.place
            self.reward = rewards_of(function, *given)
        else:
            self.reward = roles.reward_sign * self.columns.pop(roles.rewards[0])
        self.is_decision = is_seen & has_action & np.isfinite(self.reward)
        # An episode's last row may be only what it ended on, and the ending is then the one before.
        is_final = self._is_last & (~self.is_decision if function else ~has_action)
        self._end_where_paid(self._is_last & self.is_decision)
        is_end = self.is_terminated
        self.is_terminated = (is_end & self.is_decision) | np.roll(
            is_end & is_final, -1
        ) & self._has_next
        self.is_decision &= has_outcome | self.is_terminated
        self._check_count(function is not None)
        self._check_reward(function is not None)

    def place(self, row: int | np.integer) -> str:
        return f"{self._roles.path}, {self._roles.unit} {self.lines[row]}"

    def _is_whole(self, names: list[str]) -> np.ndarray:
        return np.all([np.isfinite(self.columns[each]) for each in names], 0)

    def _count_failures(self) -> dict[str, int]:
        roles, counts = self._roles, {}
        is_final = self._is_last & np.all([np.isnan(self.columns[x]) for x in roles.actions], 0)
        for name in (*roles.observed, *roles.actions, *roles.rewards):
            is_failed = np.isnan(self.columns[name]) & (~is_final | (name in roles.observed))
            counts[name] = count = int(is_failed.sum())
            if name in roles.rewards and count > len(is_failed) / 2:
                raise UserError(
                    f"{roles.path}: the reward '{name}' is missing in {count:,} of "
                    f"{len(is_failed):,} rows. Write 0 where nothing was paid."
                )
            if count:
                first = f"{roles.unit} {self.lines[is_failed].min()}"
                self.notes.append(f"{name} has failed readings: {count:,}, from {first} on")
        return counts

    def _add_successors(self) -> None:
        """Where the next row does not hold what the next_ columns say, one is put in that does."""
        roles, columns = self._roles, self.columns
        lacking = set(roles.observed) - roles.successors.keys()
        for name, own in roles.successors.items():
            if name in self.texts:
                known = {each.casefold(): i for i, each in enumerate(self.texts[name])}
                places = [known.get(each.casefold(), np.nan) for each in self.texts.pop(own)]
                columns[own] = relabelled(columns[own], places)
            self._has_next &= np.isclose(columns[own], np.roll(columns[name], -1), 1e-5, 0)
        if lacking and self._has_next.mean() < 0.5:
            raise UserError(
                f"{roles.path}: the rows do not follow each other as the next_ columns say. Add "
                f'next_{min(lacking)}, put the rows in order, or list those under "ignore" in '
                f"{FORMAT_FLAG}."
            )
        is_doubled = ~self._has_next & (not lacking)
        rows = np.repeat(np.arange(len(is_doubled)), 1 + is_doubled)
        is_added = np.append(False, np.diff(rows) == 0)
        self.columns = columns = {name: each[rows] for name, each in columns.items()}
        for name, own in roles.successors.items():
            columns[name][is_added] = columns.pop(own)[is_added]
        for name in roles.actions:
            columns[name][is_added] = np.nan
        self._has_next = (self._has_next | is_doubled)[rows] & ~is_added
        self.is_terminated = self.is_terminated[rows] & ~self._has_next
        self._is_last = self._is_last[rows] & ~self._has_next
        self.lines, self.episode = self.lines[rows], self.episode[rows]
        self.times = self.times[rows] if len(self.times) else self.times

    def _end_where_paid(self, is_last_decision: np.ndarray) -> None:
        """A truncated episode's last decision has no outcome, and is left out. But if those rewards
        stand out, as a batch's yield does, they are what there is to learn.
        """
        at_risk, sizes = is_last_decision & ~self.is_terminated, np.abs(self.reward)
        others = sizes[self.is_decision & ~is_last_decision]
        if not self.has_episodes or at_risk.sum() < 2:
            return
        if not len(others) or sizes[at_risk].mean() > _STANDS_OUT * others.mean():
            self.is_terminated = self.is_terminated | at_risk
            self.notes.append("But the last rewards stand out, so all episodes count as terminated")

    def _check_count(self, has_function: bool) -> None:
        if (count := self.is_decision.sum()) >= _FEWEST_DECISIONS:
            return
        worst, failures = max(self._failures.items(), key=lambda each: each[1])
        cause = " See whether --reward_function gives numbers." * has_function
        cause = f" '{worst}' has {failures:,} failed readings." if failures else cause
        raise UserError(
            f"{self._roles.path} holds {count:,} whole decisions, and learning needs at least "
            f"{_FEWEST_DECISIONS}.{cause}"
        )

    def _check_reward(self, has_function: bool) -> None:
        roles, rows = self._roles, np.flatnonzero(self.is_decision)
        if not has_function and roles.missing is None:
            values = roles.reward_sign * self.reward[rows]
            is_code = is_fault_code(values) & ~self.is_terminated[rows]
            for row, value in zip(rows[is_code][:1], values[is_code], strict=False):
                raise UserError(
                    f"{self.place(row)}: the reward {value:g} may be a code for a failed reading. "
                    f'List it under "missing" in {FORMAT_FLAG}, or give "missing": [] if not.'
                )
        rows = rows[:: 1 + len(rows) // 100_000]
        for name in roles.observed if roles.observes_the_rest else ():
            with np.errstate(all="ignore"):
                correlation = np.corrcoef(self.columns[name][rows], self.reward[rows])[0, 1]
            if abs(correlation) > _SAME:
                raise UserError(
                    f"{roles.path}: '{name}' goes with the reward exactly, so it may be known only "
                    f'after the decision. If so, list it under "ignore" in {FORMAT_FLAG}. If not, '
                    "name it among --observation_columns."
                )
