"""Sorts a rollout's turns into each agent's own trajectories.

In a column of the result, one agent's decisions follow each other, and then the next agent's. Each
such run ends as an episode does, so returns and losses need know nothing of agents.

A decision is complete at its agent's next turn, when its reward is known. One that is still open
at the rollout's end has no weight, and is carried into the next rollout. So a column has a row for
each agent besides the rollout's T.
"""

from typing import Any

import numpy as np
from optree import tree_map

from tfrl.environment.backends.base import Departure
from tfrl.environment.multi_agent.results import OPPONENT
from tfrl.environment.multi_agent.turns import TURN, Turn
from tfrl.environment.rewards import ReturnFilter, make_manipulator
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.decisions import Decisions, Regrouper
from tfrl.environment.stepping.rollout import Rollout
from tfrl.experience.batch import Trajectory, concatenate
from tfrl.spaces.context import MEMORY

_WEIGHTLESS, _GOES_ON, _TERMINATED, _TRUNCATED, _CUT, _LOST = range(6)
"""How a row ends. A cut one goes on in the row after it, which is still open or has been lost."""


class _Column:
    """Plans one column. Its rows are numbered as they came: carried ones by agent, then turns."""

    def __init__(self, is_carried: list[bool], length: int) -> None:
        self.open = {agent: [agent] for agent, each in enumerate(is_carried) if each}
        """The rows of each agent in the episode. The last of them awaits its reward."""
        self.runs = [self.open.get(agent, [agent]) for agent in range(len(is_carried))]
        self.reward = [0.0] * length
        self.ending = [_WEIGHTLESS] * length
        self.truncations: dict[int, Departure] = {}

    def add(self, row: int, agent: int, reward: float) -> None:
        """reward: what the agent has received since its previous row."""
        if run := self.open.get(agent):
            self.reward[run[-1]], self.ending[run[-1]] = reward, _GOES_ON
            run.append(row)
        else:
            self.open[agent] = [row]
            self.runs.append(self.open[agent])

    def depart(self, departure: Departure) -> None:
        if run := self.open.pop(departure.agent, None):
            self.reward[run[-1]], self.ending[run[-1]] = departure.reward, _TERMINATED
            if departure.observation is not None:
                self.ending[run[-1]], self.truncations[run[-1]] = _TRUNCATED, departure

    def cut_all(self, ending: int) -> dict[int, int]:
        """Ends every run before its open decision. Returns those decisions' rows by agent."""
        runs, self.open = self.open, {}
        for run in runs.values():
            self.ending[run[-1]] = ending
            if len(run) > 1:
                self.ending[run[-2]] = _CUT
        return {agent: run[-1] for agent, run in runs.items()}


class TurnRegrouper(Regrouper):
    """Its rows are [agents + T, B]."""

    def __init__(self, spec: EnvironmentSpec, indices: range, joins_returns: bool) -> None:
        """joins_returns: running returns go on across rollouts, as they must if those are short."""
        super().__init__(spec)
        self._indices, self._joins_returns = indices, joins_returns
        self._manipulator = make_manipulator(spec.config.extrinsic_reward_manipulator)
        self._active = spec.lineup.active_parts()
        self._columns = np.arange(len(indices))
        self._is_carried = np.zeros((spec.turns_per_round, len(indices)), bool)
        self._carried: Any = None
        """[agents, B, ...]: what the rollouts held of the open decisions."""
        self._kept: dict[Any, np.ndarray] = {}
        """[agents, B]: what was computed for them."""

    def regroup(
        self, rollout: Rollout, step_rewards: np.ndarray, components: np.ndarray
    ) -> Decisions:
        """The rewards are unused: they are what each turn showed, and not what it earned."""
        count, columns = len(self._is_carried), self._columns
        is_flagged, times = rollout.result["is_flagged"], np.indices(rollout.result.shape)[0]
        new = rollout.observation, rollout.mask, rollout.action, rollout.snapshot, is_flagged, times
        if self._carried is None:
            self._carried = tree_map(lambda values: values[:1].repeat(count, 0), new)
        rows = concatenate([self._carried, new], axis=0)
        plans = [self._plan(rollout, column, rows[4]) for column in columns.tolist()]
        self._arrived = self._is_carried.nonzero()
        self._is_carried[:] = False
        open_rows = np.zeros(self._is_carried.shape, int)
        for column, plan in enumerate(plans):
            for agent, row in plan.cut_all(_WEIGHTLESS).items():
                self._is_carried[agent, column], open_rows[agent, column] = True, row
        self._carried = tree_map(lambda values: values[open_rows, columns], rows)
        self._carried[5][:] -= len(times)

        order = np.array([[row for run in plan.runs for row in run] for plan in plans]).T, columns
        places = np.argsort(order[0], axis=0)
        self._arrived_places = places[self._arrived], self._arrived[1]
        self._open_places = places[open_rows, columns], columns
        seen, mask, action, snapshot, is_flagged, times = tree_map(lambda x: x[order], rows)
        ending = np.array([plan.ending for plan in plans]).T[order]
        self._is_cut = ending == _CUT
        is_live = (ending != _WEIGHTLESS) & (ending != _LOST)
        own = {name: each for name, each in seen.items() if name != MEMORY}
        final, final_mask = self._following(own, mask, ending, plans, places)
        trajectory = Trajectory(
            observation=seen,
            final_observation=final,
            mask=mask,
            action=action,
            active=self._active[self._spec.policy_of(seen)],
            steps=is_live.astype(np.int32),
            terminated=~is_live | (ending == _TERMINATED),  # No weight, so no bootstrap.
            truncated=self._is_cut | (ending == _TRUNCATED),
            initial_state=seen.get(MEMORY, rollout.initial_state[None])[:1],
            following_observation={},
            final_mask=final_mask,
        )
        self._spec.value_check.enforce(
            final,
            lambda row: (f"Environment {self._indices[row[1]]}", " to an agent"),
            trajectory.truncated,
            "last observation",
        )
        reward = np.zeros(ending.shape)
        reward[is_live] = self._manipulator(np.array([p.reward for p in plans]).T[order][is_live])
        is_truncated = (ending == _TRUNCATED) | (ending == _LOST)
        return Decisions(
            trajectory,
            trajectory._replace(observation=own, truncated=is_truncated),
            step_rewards=reward[..., None],
            components=np.empty((*reward.shape, 1, 0)),
            is_over=is_truncated | (ending == _TERMINATED),
            is_flagged=is_flagged,
            snapshot=snapshot,
            agents=self._spec.agent_of(seen),
            as_played=(places[count:], columns),
            carried=tuple(zip(*self._arrived_places, -times[self._arrived_places], strict=True)),
            moves=rollout.result["steps"].sum(0, keepdims=True),
        )

    def acting_log_prob(self, scored: np.ndarray) -> np.ndarray:
        acting = self._recalled("log_prob", scored.copy())
        self._kept["log_prob"] = acting[self._open_places]
        return acting

    def running_returns(
        self, so_far: ReturnFilter, reward: np.ndarray, steps: np.ndarray, ended: np.ndarray
    ) -> np.ndarray:
        if not self._joins_returns:
            return so_far(reward, steps, ended)
        earlier = self._recalled(so_far, np.zeros(reward.shape))
        # An open decision takes no step, so its row holds the return of the one before it.
        returns = so_far(reward + so_far.gamma**steps * earlier, steps, ended & ~self._is_cut)
        self._kept[so_far] = returns[self._open_places]
        return returns

    def past_version(self, rollout: Rollout, place: tuple[int, int]) -> int:
        has_opponent = OPPONENT in rollout.endings[place].statistics
        return int(rollout.observation[TURN][place][Turn.SNAPSHOT]) if has_opponent else 0

    def forget(self) -> None:
        self._is_carried[:] = False

    def _recalled(self, key: Any, values: np.ndarray) -> np.ndarray:
        """Writes what was kept under this key into the rows that were carried here."""
        if key in self._kept:
            values[self._arrived_places] = self._kept[key][self._arrived]
        return values

    def _following(
        self, seen: Any, mask: np.ndarray, ending: np.ndarray, plans: list[_Column], places: Any
    ) -> tuple[Any, Any]:
        """The observation and the mask after each decision. Without any, its own stand in."""
        goes_on = (ending == _GOES_ON) | (ending == _CUT)
        rows = np.arange(len(ending))[:, None] + goes_on, self._columns
        final = {name: each[rows] for name, each in seen.items()}
        final_mask = mask[rows] if self._spec.keeps_final_mask else mask[:0]
        for column, plan in enumerate(plans):
            for row, departure in plan.truncations.items():
                for name, values in (departure.observation or {}).items():
                    final[name][places[row, column], column] = values
                if departure.mask is not None:
                    final_mask[places[row, column], column] = departure.mask
        return final, self._usable(final_mask, mask)

    def _plan(self, rollout: Rollout, column: int, is_flagged: np.ndarray) -> _Column:
        """Also marks the good steps in is_flagged, whose rows are as they came."""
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
                plan.cut_all(_LOST)
            elif event := events.get((time, column)):
                for each in plan.open.keys() & event.flagged:
                    is_flagged[plan.open[each][-1], column] = True
                for departure in event.departures:
                    plan.depart(departure)
        return plan
