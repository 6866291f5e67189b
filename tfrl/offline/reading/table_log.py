"""Reads a CSV or Parquet file as a `Log`, with spaces from its columns."""

import itertools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.experience.log import Log, divide
from tfrl.offline.reading.order import Order
from tfrl.offline.reading.readings import TEXT, Readings
from tfrl.offline.reading.reward_function import load_reward_function, rewards_of
from tfrl.offline.reading.roles import MOST_CATEGORIES, Roles
from tfrl.runs.settings.schema import TrainConfig
from tfrl.spaces.actions import ActionSpec
from tfrl.spaces.columns import ColumnGroup, ColumnLayout, LogColumn
from tfrl.spaces.nesting import leaves, path_name
from tfrl.system.errors import Interrupted, UserError
from tfrl.system.messages import log
from tfrl.training.demonstrations.csv_episodes import FORMAT_FLAG
from tfrl.training.demonstrations.csv_file import table_format
from tfrl.worlds.tables.reader import read_in_parts
from tfrl.worlds.tables.table import listed

_KEYS = ("ignore", "time", "episode", "categories", "missing")
_FEW_VALUES, _FEW_WHOLE_VALUES = 10, 20
"""An action that takes no more is a choice among them."""
_FEWEST_DECISIONS = 100
_MOST_LINES = 30


class TableLog:
    """Its arrays are [N], in the order of time. Each holds a column's `Readings.values`."""

    def __init__(self, path: Path, config: TrainConfig, is_stopping: Callable[[], bool]) -> None:
        self._path, self._config = path, config
        own = config.offline
        function = load_reward_function(own.reward_function) if own.reward_function else None
        self._lines = self._is_decision = np.empty(0)
        read = self._read(is_stopping)
        order = Order(path, self._roles, read)
        self._texts = {name: each.texts for name, each in read.items() if each.kind == TEXT}
        self._columns = {name: read.pop(name).values[order.rows] for name in list(read)}
        self._lines, self._times = self._lines[order.rows], order.times
        self._episode, self._is_terminated = order.episode, order.is_terminated
        self._has_next, self._notes = ~order.is_last & ~order.is_gap, order.notes
        is_last = order.is_last
        del order
        self._check_failures(is_last)
        if self._roles.successors:
            self._add_successors()
        self._find_decisions(function)
        is_seen = self._is_decision | np.roll(self._is_decision & ~self._is_terminated, 1)
        groups = (
            [self._describe(name, rows, is_action) for name in names]
            for names, rows, is_action in (
                (self._roles.observed, is_seen, False),
                (self._roles.actions, self._is_decision, True),
            )
        )
        self.layout = ColumnLayout.of(*groups)
        self.has_masks = bool(self._roles.masks)
        self._announce()

    def to_log(self) -> Log:
        """Call it once: it frees each column as it goes."""
        layout, float_type = self.layout, self._config.network.parameters_type
        share, is_last = self._config.environment.held_out_share, self._is_terminated
        stretches, is_episodic = divide(self._is_decision, is_last, self._episode, share)
        observed = leaves(layout.observed.space)
        observation = {
            path_name(path, "observation"): part.astype(
                float_type if kind == "numbers" else "int32"
            )
            for (path, _), (kind, part) in zip(observed, self._codes(layout.observed), strict=True)
        }
        action = ActionSpec(layout.acted.space).encode([x for _, x in self._codes(layout.acted)])
        action = action._replace(numbers=action.numbers.astype(float_type))
        rest = np.nan_to_num(self._reward), self._is_terminated, self._lines, self._times
        return Log(observation, self._masks(action.choices), action, *rest, stretches, is_episodic)

    def _read(self, is_stopping: Callable[[], bool]) -> dict[str, Readings]:
        given = self._config.demonstrations.demonstration_format
        parts = read_in_parts(self._path, table_format(given, _KEYS))
        if (first := next(parts, None)) is None or not len(first.lines):
            raise UserError(f"{self._path} holds no decisions.")
        self._roles = roles = Roles(first, self._config.offline, given)
        self._unit, missing = first.unit, np.ravel(np.array(given.get("missing", []), object))
        is_all_needed = bool(self._config.offline.reward_function)
        columns = {
            name: Readings(name, kind, missing.tolist())
            for name, kind in roles.kinds.items()
            if name not in roles.ignored or (is_all_needed and not roles.is_wordy(name))
        }
        for name, following in roles.successors.items():
            columns[following].kind = columns[name].kind
        lines, parts = [], itertools.chain([first], parts)
        del first
        for table in parts:
            if is_stopping():
                raise Interrupted
            lines.append(table.lines.astype(np.int32))
            for each in columns.values():
                each.add(table)
        for each in columns.values():
            each.finish()
        self._lines = np.concatenate(lines)
        return columns

    def _place(self, row: int) -> str:
        return f"{self._path}, {self._unit} {self._lines[row]}"

    def _is_whole(self, names: list[str]) -> np.ndarray:
        return np.all([np.isfinite(self._columns[each]) for each in names], 0)

    def _check_failures(self, is_last: np.ndarray) -> None:
        roles, self._failures = self._roles, {}
        for name in (*roles.observed, *roles.actions, *roles.rewards):
            is_failed = np.isnan(self._columns[name]) & (~is_last | (name in roles.observed))
            self._failures[name] = count = int(is_failed.sum())
            if count:
                first = self._lines[is_failed].min()
                self._notes.append(
                    f"{name} has failed readings: {count:,}, from {self._unit} {first} on"
                )

    def _add_successors(self) -> None:
        """Where the next row does not hold what the next_ columns say, one is put in that does."""
        roles, columns = self._roles, self._columns
        has_all = set(roles.observed) <= roles.successors.keys()
        for name, own in roles.successors.items():
            following = columns.pop(own)
            if name in self._texts:
                known = {each.casefold(): i for i, each in enumerate(self._texts[name])}
                places = [known.get(each.casefold(), np.nan) for each in self._texts.pop(own)]
                following = np.append(places, np.nan)[np.nan_to_num(following, nan=-1).astype(int)]
            self._has_next &= np.isclose(following, np.roll(columns[name], -1), 1e-5, 0)
            columns[own] = following
        if not has_all and self._has_next.mean() < 0.5:
            lacking = min(set(roles.observed) - roles.successors.keys())
            raise UserError(
                f"{self._path}: the rows do not follow each other as the next_ columns say. Add "
                f'next_{lacking}, put the rows in order, or list those under "ignore" in '
                f"{FORMAT_FLAG}."
            )
        is_doubled = ~self._has_next & has_all
        rows = np.repeat(np.arange(len(is_doubled)), 1 + is_doubled)
        is_added = np.append(False, np.diff(rows) == 0)
        self._columns = columns = {name: each[rows] for name, each in columns.items()}
        for name, own in roles.successors.items():
            columns[name][is_added] = columns.pop(own)[is_added]
        for name in roles.actions:
            columns[name][is_added] = np.nan
        self._has_next = (self._has_next | is_doubled)[rows] & ~is_added
        self._is_terminated = self._is_terminated[rows] & ~self._has_next
        self._lines, self._episode = self._lines[rows], self._episode[rows]
        self._times = self._times[rows] if len(self._times) else self._times

    def _find_decisions(self, function: Any) -> None:
        """Those whose observation, action, reward and outcome are all known."""
        has_action, has_next = self._is_whole(self._roles.actions), self._has_next
        is_seen = self._is_whole(self._roles.observed)
        is_decision, has_outcome = is_seen & has_action, has_next & np.roll(is_seen, -1)
        if function:
            wanted = is_decision & has_outcome
            self._reward = rewards_of(function, self._columns, self._texts, wanted, self._place)
        else:
            self._reward = self._columns.pop(self._roles.rewards[0])
        is_decision &= np.isfinite(self._reward)
        # An episode's last row may be only what it ended on.
        is_end = self._is_terminated
        self._is_terminated = (is_end & is_decision) | (
            np.roll(is_end & ~is_decision, -1) & has_next
        )
        self._is_decision = is_decision & (has_outcome | self._is_terminated)
        count, worst = self._is_decision.sum(), max(self._failures, key=self._failures.__getitem__)
        if count < _FEWEST_DECISIONS:
            cause = f" '{worst}' has {self._failures[worst]:,} failed readings." * bool(
                self._failures[worst]
            )
            raise UserError(
                f"{self._path} holds {count:,} whole decisions, and learning needs at least "
                f"{_FEWEST_DECISIONS}.{cause}"
            )

    def _describe(self, name: str, is_used: np.ndarray, is_action: bool) -> LogColumn:
        values = self._columns[name][is_used]
        low, high, is_whole = float(values.min()), float(values.max()), not np.any(values % 1)
        if name in self._texts or name in self._roles.categories:
            most = MOST_CATEGORIES
        else:
            most = (_FEW_WHOLE_VALUES if is_whole else _FEW_VALUES) if is_action else 0
        is_few = most and len(np.unique(values[:10_000])) <= most
        distinct = np.unique(values) if is_few else values
        if len(distinct) > most:
            if most == MOST_CATEGORIES:
                raise UserError(
                    f"The column '{name}' has over {most} categories. Merge some, or leave it out."
                )
            return LogColumn(name, low, high, (), is_whole)
        if name in self._texts:
            self._columns[name] = np.searchsorted(distinct, self._columns[name]).astype(float)
            return LogColumn(
                name, 0, len(distinct) - 1, tuple(self._texts[name][int(x)] for x in distinct)
            )
        if (
            is_action
            and is_whole
            and self._roles.masks
            and low >= 0
            and high < len(self._roles.masks)
        ):
            low, high = 0, len(self._roles.masks) - 1  # With the options that were never taken.
            distinct = np.arange(high + 1)
        return LogColumn(
            name, low, high, tuple(distinct.astype(int if is_whole else float).tolist()), is_whole
        )

    def _codes(self, group: ColumnGroup) -> list[tuple[str, np.ndarray]]:
        """For each leaf of the group's space, its values [N, entries]. Unused rows get any."""

        def codes(column: LogColumn) -> np.ndarray:
            values = np.clip(np.nan_to_num(self._columns.pop(column.name)), column.low, column.high)
            if not column.options or column.is_text:
                return values
            return column.first_code + np.searchsorted(column.options, values)

        parts = group.parts.items()
        return [(k, np.column_stack([codes(group.columns[i]) for i in v])) for k, v in parts]

    def _masks(self, choices: np.ndarray) -> np.ndarray:
        names, acted = self._roles.masks, self.layout.acted.columns
        if not names:
            return np.ones((len(choices), 0), bool)
        if choices.shape[1] != 1 or len(names) != sum(len(each.options) for each in acted):
            raise UserError(
                f"{self._path} has {len(names)} columns of masks, which need one action column "
                f'with as many options. Otherwise list them under "ignore" in {FORMAT_FLAG}.'
            )
        mask = np.column_stack([self._columns[each] != 0 for each in names])
        for row in np.flatnonzero(self._is_decision & ~np.take_along_axis(mask, choices, 1)[:, 0])[
            :1
        ]:
            raise UserError(f"{self._place(row)}: the action is one that its mask forbids.")
        return mask

    def _announce(self) -> None:
        roles, function = self._roles, self._config.offline.reward_function
        lines = [f"Log: {len(self._lines):,} rows of {self._path.name}"]
        for verb, group in zip(("Observes", "Sets"), self.layout, strict=True):
            for each in group.columns[:_MOST_LINES]:
                kind = "a whole number" if each.is_whole and group.is_action else "a number"
                kind += f", {each.low:g} to {each.high:g}"
                kind = f"one of {listed([*map(str, each.options)])}" if each.options else kind
                lines.append(f"  {verb} {each.name}: {kind}")
            if rest := group.names[_MOST_LINES:]:
                lines.append(f"  {verb} too: {listed(rest)}")
        others = {
            "Maximises": roles.rewards or [function],
            "Time": roles.clocks,
            "Episode": [*roles.streams, *roles.episodes],
            **{kind.capitalize(): found for kind, found in roles.flags.items()},
            "Next observation": list(roles.successors.values()),
            "Action mask": roles.masks,
            "Ignored": [f"{name} ({reason})" for name, reason in roles.ignored.items()],
        }
        lines += [f"  {title}: {listed(names)}" for title, names in others.items() if names]
        for line in (*lines, *(f"  {each}" for each in self._notes[:_MOST_LINES])):
            log.info(f"  {line}")
