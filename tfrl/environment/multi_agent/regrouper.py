"""Sorts a rollout's turns into each agent's own trajectories.

In a column of the result, one agent's decisions follow each other, and then the next agent's. Each
such run ends as an episode does, so returns and losses need know nothing of agents.

A decision is complete at its agent's next turn, when its reward is known. One that is still open
at the rollout's end has no weight, and is carried into the next rollout. So a column has a row for
each agent besides the rollout's T.
"""

from typing import Any, NamedTuple

import numpy as np
from optree import tree_map

from tfrl.environment.multi_agent.roster import Roster
from tfrl.environment.stepping.rollout import Rollout
from tfrl.experience.batch import Trajectory, concatenate
from tfrl.spaces.observations import Observation
from tfrl.spaces.turns import MEMORY, TURN, Turn


class Regrouped(NamedTuple):
    """Arrays [agents + T, B]."""

    trajectory: Trajectory
    reward: np.ndarray
    """Raw."""
    places: np.ndarray
    """[T, B]: the row that each of the rollout's turns has gone to."""


class _Column:
    """Plans one column. Its rows are numbered as they came: carried ones by agent, then turns."""

    def __init__(self, is_carried: list[bool], length: int) -> None:
        self.open = {agent: [agent] for agent, each in enumerate(is_carried) if each}
        """The rows of each agent in the episode. The last of them awaits its reward."""
        self.runs = [self.open.get(agent, [agent]) for agent in range(len(is_carried))]
        self.reward = [0.0] * length
        self.is_complete = [False] * length
        self.terminated = [True] * length
        """It stays true for rows without weight, which then need no bootstrap."""
        self.cuts: dict[int, int | Observation] = {}
        """The truncated rows, each with the row or the observation that it bootstraps from."""

    def add(self, row: int, agent: int, reward: float) -> None:
        """reward: what the agent has received since its previous row."""
        if run := self.open.get(agent):
            self._complete(run[-1], reward, terminated=False)
            run.append(row)
        else:
            self.open[agent] = [row]
            self.runs.append(self.open[agent])

    def depart(self, agent: int, reward: float, observation: Observation | None) -> None:
        if run := self.open.pop(agent, None):
            self._complete(run[-1], reward, terminated=observation is None)
            if observation is not None:
                self.cuts[run[-1]] = observation

    def cut_all(self) -> dict[int, int]:
        """Ends every run before its open decision. Returns those decisions' rows by agent."""
        runs, self.open = self.open, {}
        self.cuts |= {run[-2]: run[-1] for run in runs.values() if len(run) > 1}
        return {agent: run[-1] for agent, run in runs.items()}

    def _complete(self, row: int, reward: float, terminated: bool) -> None:
        self.reward[row], self.is_complete[row], self.terminated[row] = reward, True, terminated


class Regrouper:
    """Call `regroup`, and then `acting_log_prob`, for each rollout."""

    def __init__(self, roster: Roster, width: int) -> None:
        self._active = roster.active_parts()
        self._columns = np.arange(width)
        self._is_carried = np.zeros((len(roster.agents), width), bool)
        self._carried: Any = None
        """[agents, B, ...]: the observations, masks and actions of the open decisions."""
        self._log_prob = np.zeros(self._is_carried.shape)

    def forget(self) -> None:
        """Drops the open decisions, whose episodes are lost."""
        self._is_carried[:] = False

    def regroup(self, rollout: Rollout) -> Regrouped:
        count, columns = len(self._is_carried), self._columns
        new = rollout.observation, rollout.mask, rollout.action
        if self._carried is None:
            self._carried = tree_map(lambda values: values[:1].repeat(count, 0), new)
        rows = concatenate([self._carried, new], axis=0)
        plans = [self._plan(rollout, column) for column in columns.tolist()]
        self._was_carried, self._is_carried = self._is_carried, np.zeros_like(self._is_carried)
        self._open_rows = np.zeros(self._is_carried.shape, int)
        for column, plan in enumerate(plans):
            for agent, row in plan.cut_all().items():
                self._is_carried[agent, column], self._open_rows[agent, column] = True, row
        self._carried = tree_map(lambda values: values[self._open_rows, columns], rows)

        self._order = order = np.array([[row for run in p.runs for row in run] for p in plans]).T
        self._places = places = np.argsort(order, axis=0)

        def in_order(name: str) -> np.ndarray:
            return np.array([getattr(plan, name) for plan in plans]).T[order, columns]

        observation, mask, action = tree_map(lambda values: values[order, columns], rows)
        final = {name: each.copy() for name, each in observation.items() if name != MEMORY}
        truncated = np.zeros(order.shape, bool)
        for column, plan in enumerate(plans):
            for row, source in plan.cuts.items():
                if isinstance(source, int):
                    source = {name: rows[0][name][source, column] for name in final}
                truncated[places[row, column], column] = True
                for name, values in source.items():
                    final[name][places[row, column], column] = values
        trajectory = Trajectory(
            observation=observation,
            final_observation=final,
            mask=mask,
            action=action,
            active=self._active[observation[TURN][..., Turn.POLICY].astype(int)],
            steps=in_order("is_complete").astype(np.int32),
            terminated=in_order("terminated"),
            truncated=truncated,
            initial_state=observation.get(MEMORY, rollout.initial_state[None])[:1],
            following_observation={},
        )
        return Regrouped(trajectory, in_order("reward"), places[count:])

    def acting_log_prob(self, scored: np.ndarray) -> np.ndarray:
        """The regrouped rows' log-probabilities, with those of carried rows from when they acted.

        scored [agents + T, B]: under the weights that played this rollout.
        """
        as_they_came = scored[self._places, self._columns]
        np.copyto(as_they_came[: len(self._log_prob)], self._log_prob, where=self._was_carried)
        self._log_prob = as_they_came[self._open_rows, self._columns]
        return as_they_came[self._order, self._columns]

    def _plan(self, rollout: Rollout, column: int) -> _Column:
        count, events = len(self._is_carried), rollout.events or {}
        turns = rollout.observation[TURN][:, column]
        plan = _Column(self._is_carried[:, column].tolist(), count + len(turns))
        fields = zip(
            turns[:, Turn.AGENT].astype(int).tolist(),
            turns[:, Turn.IS_OPPONENT].tolist(),
            turns[:, Turn.REWARD].tolist(),
            rollout.result["steps"][:, column].tolist(),
            strict=True,
        )
        for time, (agent, is_opponent, reward, steps) in enumerate(fields):
            if is_opponent:
                plan.runs.append([count + time])
            else:
                plan.add(count + time, agent, reward)
            if not steps:  # The environment failed, and was restarted.
                plan.cut_all()
            elif (time, column) in events:
                for departure in events[time, column].departures:
                    plan.depart(*departure)
        return plan
