"""Reads a CSV or Parquet file as a `Log`, with spaces from its columns."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from gymnasium import spaces

from tfrl.experience.log import Log, divide
from tfrl.offline.reading.decisions import Decisions
from tfrl.offline.reading.readings import Readings, is_fault_code
from tfrl.offline.reading.reward_function import load_reward_function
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

_KEYS = ("ignore", "time", "episode", "stream", "categories", "missing")
_FEW_VALUES, _FEW_WHOLE_VALUES = 10, 20
"""An action that takes no more is a choice among them."""
_MOST_LINES = 30


def read_table_log(
    path: Path, config: TrainConfig, is_stopping: Callable[[], bool]
) -> tuple[Log, ColumnLayout]:
    """Says how each column is read."""
    reference = config.offline.reward_function
    function = load_reward_function(reference) if reference else None
    roles, read, lines = _read_columns(path, config, is_stopping)
    rows = Decisions(roles, read, lines, function)
    is_seen = rows.is_decision | np.roll(rows.is_decision & ~rows.is_terminated, 1)
    layout = ColumnLayout.of(
        [_describe(rows, roles, name, is_seen) for name in roles.observed],
        [_describe(rows, roles, name, rows.is_decision) for name in roles.actions],
    )
    summary = [f"Log: {len(lines):,} rows of {path.name}"]
    summary += [
        f"  {each}" for each in (*_summary(layout, roles, reference), *rows.notes[:_MOST_LINES])
    ]
    for line in summary:
        log.info(f"  {line}")

    float_type, observation = config.network.parameters_type, {}
    for (place, leaf), codes in zip(
        leaves(layout.observed.space), _codes(rows, layout.observed), strict=True
    ):
        own_type = float_type if isinstance(leaf, spaces.Box) else "int32"
        observation[path_name(place, "observation")] = codes.astype(own_type)
    action = ActionSpec(layout.acted.space).encode(_codes(rows, layout.acted))
    action = action._replace(numbers=action.numbers.astype(float_type))
    mask = _masks(rows, roles, layout.acted, action.choices)
    units = rows.episode, rows.has_episodes, config.environment.held_out_share
    parts = divide(rows.is_decision, rows.is_terminated, *units)
    outcomes = np.nan_to_num(rows.reward), rows.is_terminated
    return Log(observation, mask, action, *outcomes, rows.lines, rows.times, *parts), layout


def _read_columns(
    path: Path, config: TrainConfig, is_stopping: Callable[[], bool]
) -> tuple[Roles, dict[str, Readings], np.ndarray]:
    """The columns that are needed, and each row's line in the file."""
    given = config.demonstrations.demonstration_format
    parts = read_in_parts(path, table_format(given, _KEYS))
    if (table := next(parts, None)) is None or not len(table.lines):
        raise UserError(f"{path} holds no decisions.")
    roles, lines = Roles(table, config.offline, given), []
    kinds = roles.kinds | {own: roles.kinds[name] for name, own in roles.successors.items()}
    columns = {
        name: Readings(name, kind, roles.missing or ())
        for name, kind in kinds.items()
        if name not in roles.ignored
        or (config.offline.reward_function and not roles.is_wordy(name))
    }
    while table is not None:
        if is_stopping():
            raise Interrupted
        lines.append(table.lines.astype(np.int32))
        for each in columns.values():
            each.add(table)
        table = next(parts, None)
    for each in columns.values():
        each.finish()
    if roles.missing is None:
        for name in (*roles.observed, *roles.actions, *roles.successors.values()):
            columns[name].values[is_fault_code(columns[name].values)] = np.nan
    return roles, columns, np.concatenate(lines)


def _describe(rows: Decisions, roles: Roles, name: str, is_used: np.ndarray) -> LogColumn:
    values, is_action = rows.columns[name][is_used], name in roles.actions
    low, high, is_whole = float(values.min()), float(values.max()), not np.any(values % 1)
    is_category = name in rows.texts or name in roles.categories
    most = (
        MOST_CATEGORIES
        if is_category
        else is_action * (_FEW_WHOLE_VALUES if is_whole else _FEW_VALUES)
    )
    distinct = np.unique(values) if len(np.unique(values[:10_000])) <= most else values
    if len(distinct) > most:
        if is_category:
            raise UserError(
                f"The column '{name}' has over {most} categories. Merge some, or leave it out."
            )
        return LogColumn(name, low, high, (), is_whole)
    if name in rows.texts:  # Only the texts of the rows that are used become options.
        rows.columns[name] = np.searchsorted(distinct, rows.columns[name]).astype(float)
        return LogColumn(
            name, 0, len(distinct) - 1, tuple(rows.texts[name][int(x)] for x in distinct)
        )
    if is_action and is_whole and 0 <= low <= high < len(roles.masks):
        low, high = 0, len(roles.masks) - 1  # With the options that were never taken.
        distinct = np.arange(high + 1)
    options = tuple(distinct.astype(int if is_whole else float).tolist())
    return LogColumn(name, low, high, options, is_whole)


def _codes(rows: Decisions, group: ColumnGroup) -> list[np.ndarray]:
    """For each leaf of the group's space, its values [N, entries]. It frees those columns."""

    def codes(column: LogColumn) -> np.ndarray:
        values = np.clip(np.nan_to_num(rows.columns.pop(column.name)), column.low, column.high)
        if not column.options or column.is_text:
            return values
        return column.first_code + np.searchsorted(column.options, values)

    return [np.column_stack([codes(group.columns[i]) for i in x]) for x in group.parts.values()]


def _masks(rows: Decisions, roles: Roles, acted: ColumnGroup, choices: np.ndarray) -> np.ndarray:
    if not (names := roles.masks):
        return np.ones((len(choices), 0), bool)
    if choices.shape[1] != 1 or len(names) != sum(len(each.options) for each in acted.columns):
        raise UserError(
            f"{roles.path} has {len(names)} columns of masks, which need one action column with "
            f'as many options. Otherwise list them under "ignore" in {FORMAT_FLAG}.'
        )
    mask = np.column_stack([rows.columns[each] != 0 for each in names])
    for row in np.flatnonzero(rows.is_decision & ~np.take_along_axis(mask, choices, 1)[:, 0])[:1]:
        raise UserError(f"{rows.place(row)}: the action is one that its mask forbids.")
    return mask


def _summary(layout: ColumnLayout, roles: Roles, function: str) -> Iterator[str]:
    for verb, group in zip(("Observes", "Sets"), layout, strict=True):
        for each in group.columns[:_MOST_LINES]:
            kind = "a whole number" if each.is_whole and group.is_action else "a number"
            kind += f", {each.low:g} to {each.high:g}"
            kind = f"one of {listed([*map(str, each.options)])}" if each.options else kind
            yield f"{verb} {each.name}: {kind}"
        if rest := group.names[_MOST_LINES:]:
            yield f"{verb} too: {listed(rest)}"
    others = {
        "Maximises" if roles.reward_sign > 0 else "Minimises": roles.rewards or [function],
        "Time": roles.clocks,
        "Stream": roles.streams,
        "Episode": roles.episodes,
        **{kind.capitalize(): found for kind, found in roles.flags.items()},
        "Next observation": list(roles.successors.values()),
        "Action mask": roles.masks,
        "Ignored": [f"{name} ({reason})" for name, reason in roles.ignored.items()],
    }
    yield from (f"{title}: {listed(names)}" for title, names in others.items() if names)
