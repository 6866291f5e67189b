"""Splits a log of several agents into a table for each, which then reads as a single agent's."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from tfrl.system.errors import UserError
from tfrl.training.demonstrations.csv_columns import Columns, plain_name
from tfrl.training.demonstrations.csv_episodes import Episodes, labelled_rows
from tfrl.worlds.tables.table import NO_VALUE, Column, Table

_TITLES = ("agent", "agent_id", "agent_name", "player", "player_id")


def split_by_agent(
    table: Table, names: Sequence[str], ignored: list[str], heads: set[str]
) -> dict[int, Table]:
    """The rows of each agent that has any. heads: the spaces' names, whose columns are theirs."""
    if len(names) == 1:
        return {0: table}
    columns = Columns(table, ignored + [x.name for x in table.columns if x.name in heads], heads)
    (column,) = columns.require(_TITLES, 1, "agent_id" if "agent" in heads else "agent")
    agents = columns.choices(column, names, 0, "names")[:, 0]
    table.refuse_any(column, np.isnan(agents), "names no agent.")
    games = Episodes(table, columns)
    _check_endings(table, games, agents, column)
    is_kept = {table.find(name) for name in ignored}
    parts = {}
    for agent in np.unique(agents):
        rows, own = np.flatnonzero(agents == agent), []
        for each in (x for x in table.columns if x is not column):
            taken = labelled_rows(each)[rows] if each in (games.label, games.stream) else rows
            part = Column(each.name, each.cells.take(taken), each.has_name)
            # An entry that it never fills belongs to another agent's larger space.
            is_entry = plain_name(each.name)[-1:].isdecimal() and each not in is_kept
            own += [] if is_entry and part.is_in(NO_VALUE).all() else [part]
        parts[int(agent)] = dataclasses.replace(table, columns=own, lines=table.lines[rows])
    return parts


def _check_endings(table: Table, games: Episodes, agents: np.ndarray, column: Column) -> None:
    """Refuses a log that may hide how an agent's part ended. agents [rows]: from the column."""
    if not games.label:
        raise UserError(f"{table.path}: with several agents, a log needs a column 'episode'.")
    flags, keys = games.flags, games.keys
    if flags.keys() - {"first"} == {"done"}:
        raise UserError(
            f"{table.path}: with several agents, 'done' does not tell an end from a time limit. "
            "Name the column 'terminated' if it never is the limit, or add a column 'truncated'."
        )
    never = np.zeros(len(keys), bool)
    is_final = flags.get("terminated", games.ends & ~flags.get("truncated", never))
    order = np.lexsort((games.steps, keys))
    last_rows = order[np.append(np.diff(keys[order]) != 0, True)]
    parts = keys + 1j * agents
    is_open = np.isin(keys, keys[last_rows[is_final[last_rows]]]) & ~np.isin(
        parts, parts[games.ends]
    )
    for row in order[is_open[order]][-1:]:
        complaint = (
            "has no row that ends its part of this finished episode, so its last reward may be "
            "missing too. Mark each agent's last row as terminated, and give it all that the agent "
            "received from then on, such as a loser's -1."
        )
        raise UserError(table.fault(column, row, complaint))
