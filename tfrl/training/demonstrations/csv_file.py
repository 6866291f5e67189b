"""Reads logged decisions from a table, one to a row. See docs/features/demonstrations.md."""

import itertools
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.environment.episodes import EpisodePlan
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.supervisor import Supervisor
from tfrl.evaluation.rules.playing import RulePlayer
from tfrl.evaluation.rules.rule import RuleEntry, agents_of
from tfrl.runs.settings.named_code import RANDOM
from tfrl.spaces.observations import MASK_KEY
from tfrl.system.errors import UserError
from tfrl.system.messages import log
from tfrl.system.seeds import Purpose
from tfrl.training.demonstrations.csv_agents import split_by_agent
from tfrl.training.demonstrations.csv_columns import Columns
from tfrl.training.demonstrations.csv_episodes import FORMAT_FLAG, Episodes
from tfrl.training.demonstrations.logged import LoggedEpisode
from tfrl.worlds.tables.reader import read_table
from tfrl.worlds.tables.table import Column, Table, TableFormat

MOST_BYTES = 256 << 20
_FORMAT_KEYS = ("encoding", "separator", "decimal", "header_line")
NEXT_FORMS = ("next_{}", "{}_next", "{}_prime", "{}_tp1", "{}_after")


def read_log(
    path: Path,
    given: Mapping[str, Any],
    spec: EnvironmentSpec,
    has_memory: bool,
    supervisor: Supervisor,
) -> Iterator[LoggedEpisode]:
    """Says how the columns are read, and gives the episodes: the agents' in turn, if several.

    given: --demonstration_format. has_memory: whether the network is recurrent.
    """
    stated = table_format(given, ("ignore", "actions"))
    if (form := given.get("actions")) not in (None, "names", "indices"):
        raise UserError(f'"actions" must be "names" or "indices", not {form!r}.')
    table = read_table(path, stated, MOST_BYTES)
    if not len(table.lines):
        raise UserError(f"{path} holds no decisions.")
    ignored = given.get("ignore", [])
    ignored = [*map(str, ignored)] if isinstance(ignored, list) else [str(ignored)]
    agents, logs = agents_of(spec), []
    heads = {x.name for own, _ in agents for x in (*own.observations.heads, *own.actions.heads)}
    for index, rows in split_by_agent(table, spec.lineup.agents, ignored, heads).items():
        own, name = agents[index]
        columns = Columns(rows, ignored, heads)
        part = _AgentLog(rows, columns, form, own, bool(name), has_memory, supervisor)
        title, *readings = part.describe()
        for line in (f"{title}, for {name}" if name else title, *readings):
            log.info(f"  {line}")
        logs.append(part.episodes(index))
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*logs)))


def table_format(given: Mapping[str, Any], other_keys: tuple[str, ...]) -> TableFormat:
    """From --demonstration_format. other_keys: those that the caller reads itself."""
    *keys, last = *_FORMAT_KEYS, *other_keys
    if unknown := given.keys() - {*keys, last}:
        takes = f"{', '.join(keys)} and {last}"
        raise UserError(f'{FORMAT_FLAG} has no "{min(unknown)}". It takes {takes}.')
    return TableFormat(FORMAT_FLAG, **{key: given[key] for key in _FORMAT_KEYS if key in given})


class _AgentLog:
    """One agent's rows, in its own spaces."""

    def __init__(
        self,
        table: Table,
        columns: Columns,
        form: str | None,
        spec: EnvironmentSpec,
        takes_turns: bool,
        has_memory: bool,
        supervisor: Supervisor,
    ) -> None:
        """form: whether actions are given as "names" or "indices", if the user has said so."""
        self._spec, self._table, self._columns = spec, table, columns

        # The spaces take their columns first, since a head may be called 'step' or 'terminal'.
        heads = {
            x.name: (_aliases(x.name, "observation", "obs", "state"), math.prod(x.frame_shape))
            for x in spec.observations.heads
        }
        found = {name: columns.require(*heads[name], name) for name in heads}
        acted = [
            columns.require(_aliases(x.name, "action", "act"), math.prod(x.space.shape), x.name)
            for x in spec.actions.heads
        ]
        if spec.mask_size:
            heads[MASK_KEY] = ["mask", MASK_KEY, "action_masks"], spec.mask_size
            found[MASK_KEY] = columns.find(*heads[MASK_KEY], MASK_KEY)
        reward = columns.find(["rewards", "reward", "rew"], spec.component_count or 1, "reward")
        following = {}
        for name, (names, size) in heads.items():
            forms = (*NEXT_FORMS, *["new_{}"] * (name == "observation"))  # Not new_price.
            names = [form.format(x) for x in names for form in forms]
            if found[name] and not set(names) & heads.keys():
                following[name] = columns.find(names, size, f"the next {name}")

        self._order = Episodes(table, columns, takes_turns)
        self._action = self._actions(acted, form)
        self._has_action = ~np.isnan(np.hstack(self._action)).all(1)
        self._episodes = self._order.find(self._has_action, any(following.values()))
        self._seen, self._next = (
            {name: columns.array(each, heads[name][1]) for name, each in part.items() if each}
            for part in (found, following)
        )
        self._reward = columns.array(reward, spec.component_count or 1) if reward else None
        is_broken = bool(self._next) and self._cut_at_breaks(has_memory)
        self._first_step = self._order.steps.min()
        self._check_lengths()
        self._cut_off_at = self._time_limit(is_broken, supervisor)

    def describe(self) -> list[str]:
        flags, lines = self._order.flags, self._table.describe()
        if "terminated" not in flags and "done" not in flags:
            return [*lines, "  No column is 'terminated', so every episode counts as truncated"]
        if self._cut_off_at:
            return [*lines, f"  Done is terminated, but truncated after {self._cut_off_at:,} steps"]
        return lines

    def episodes(self, agent: int) -> Iterator[LoggedEpisode]:
        found = (rows for rows in self._episodes if self._has_action[rows[0]] or len(rows) > 1)
        return (self._episode(rows)._replace(agent=agent) for rows in found)

    def _actions(self, found: list[list[Column]], form: str | None) -> list[np.ndarray]:
        heads, names = self._spec.actions.heads, self._spec.action_names
        if names:
            return [self._columns.choices(found[0][0], names, int(heads[0].space.start), form)]
        return [
            self._columns.array(each, math.prod(head.space.shape))
            for head, each in zip(heads, found, strict=True)
        ]

    def _episode(self, rows: np.ndarray) -> LoggedEpisode:
        """A last row without an action holds the final observation, as next_ columns may."""
        decided = self._decided(rows)
        is_terminated = self._is_terminated(rows, decided)
        seen = {name: values[rows] for name, values in self._seen.items()}
        if self._next.keys() == seen.keys() and len(decided) == len(rows):
            last = {name: values[rows[-1:]] for name, values in self._next.items()}
            if not is_terminated and not all(np.isnan(each).all() for each in last.values()):
                seen = {name: np.concatenate([seen[name], last[name]]) for name in seen}

        def locate(step: int, entry: str) -> str:
            entry = entry if step < len(rows) else f"the next {entry}"
            row = rows[min(step, len(rows) - 1)]
            return self._table.place(row, self._columns.titles.get(entry, entry))

        mask = seen.pop(MASK_KEY) != 0 if MASK_KEY in seen and self._spec.mask_size else None
        reward = None if self._reward is None else self._reward[decided]
        actions = [values[decided] for values in self._action]
        return LoggedEpisode(locate, seen, actions, mask, reward, is_terminated)

    def _decided(self, rows: np.ndarray) -> np.ndarray:
        return rows if self._has_action[rows[-1]] else rows[:-1]

    def _is_terminated(self, rows: np.ndarray, decided: np.ndarray) -> bool:
        last = rows[len(decided) - 1 :]
        said = {name: bool(each[last].any()) for name, each in self._order.flags.items()}
        if "terminated" in said:
            return said["terminated"]
        is_cut_off = said.get("truncated", self._length(decided) == self._cut_off_at)
        return said.get("done", False) and not is_cut_off

    def _length(self, decided: np.ndarray) -> int:
        """The episode's length, of which the file may hold only the end."""
        if self._next and self._order.has_steps and len(decided):
            return int(self._order.steps[decided[-1]] - self._first_step) + 1
        return len(decided)

    def _cut_at_breaks(self, has_memory: bool) -> bool:
        """Ends an episode wherever the next row is not the successor. True if there is one."""
        order = np.concatenate(self._episodes)
        before, after = order[:-1], order[1:]
        is_end = np.isin(before, [rows[-1] for rows in self._episodes])
        is_end |= self._order.ends[before] & self._has_action[after]
        is_break = self._order.skips(before, after)
        for name, values in self._next.items():
            is_break |= ~np.isclose(values[before], self._seen[name][after], 1e-5, 0).all(1)
        is_break &= ~is_end & ~self._order.ends[before]
        spec, remedy = self._spec, ""
        if lacking := self._seen.keys() - self._next.keys():
            remedy = (
                f"Add the columns of next_{min(lacking)}, put the rows in order, or list the other "
                f'next_ columns under "ignore" in {FORMAT_FLAG}.'
            )
        elif has_memory or spec.observations.frame_stack > 1 or spec.context.size:
            remedy = "An agent that sees earlier steps needs whole episodes. Put the rows in order."
        if remedy and is_break.any():
            place = f"{self._table.path}, line {self._table.lines[after[is_break][0]]}"
            raise UserError(f"{place} does not hold the observation that comes next. {remedy}")
        self._episodes = np.split(order, 1 + np.flatnonzero(is_end | is_break))
        return bool(is_break.any())

    def _check_lengths(self) -> None:
        if not (limit := self._spec.step_limit) or self._order.is_marked or self._next:
            return
        for rows in self._episodes:
            if len(self._decided(rows)) > limit:
                raise UserError(
                    f"{self._table.path}, line {self._table.lines[rows[0]]}: this episode is "
                    f"longer than the limit of {limit:,} steps, so it may be several. To mark "
                    "where episodes end, name a column 'episode' or 'truncated'."
                )

    def _time_limit(self, is_broken: bool, supervisor: Supervisor) -> int | None:
        """The length at which a lone `done` is a truncation."""
        if self._order.flags.keys() - {"first"} != {"done"}:
            return None
        limit = self._spec.step_limit
        if is_broken and not self._order.has_steps:
            if not limit:
                return None
            raise UserError(
                f"{self._table.path}: 'done' may be the step limit, since the rows are not in "
                "order. Name the column 'terminated' if it never is, or add a column 'truncated'."
            )
        longest = max(self._length(self._decided(rows)) for rows in self._episodes)
        length, ending = supervisor.run(_ending, self._spec, longest)
        if length == longest and ending:  # The environment shows what an end at that step is.
            return longest if ending == "truncated" else None
        return limit


def _ending(spec: EnvironmentSpec, most_steps: int) -> tuple[int, str]:
    """The length of a random episode, and how it ended, if it did."""
    rule, plan = RuleEntry(RANDOM, "").open_team(spec), EpisodePlan(1, Purpose.PROBE, spec.items)
    with RulePlayer(spec, Supervisor(spec.config)) as player:
        for step in player.play(rule, plan, 0, max(most_steps, 1)):
            (result,) = step.decision.step.result
    ending = "terminated" if result["terminated"] else "truncated"
    return player.runner.step_count, ending if result["is_over"] else ""


def _aliases(name: str, *kinds: str) -> list[str]:
    """Other names for a head: obs for a whole observation, and obs_stock for its key stock."""
    if name == kinds[0]:
        return [each + plural for each in kinds for plural in ("", "s")]
    return [*(f"{kind}_{name}" for kind in kinds), name]
