"""Steps PettingZoo environments in the calling thread."""

from typing import Any

from tfrl.environment.backends.base import VectorStep
from tfrl.environment.backends.in_process import InProcessBackend
from tfrl.environment.multi_agent.runner import GameRunner
from tfrl.spaces.actions import Action


class GameBackend(InProcessBackend):
    runner_type = GameRunner
    _runners: list[GameRunner]  # type: ignore[assignment]

    def step(self, action: Action) -> VectorStep:
        step, events = super().step(action), {}
        for column, runner in enumerate(self._runners):
            if runner.events:
                events[column], runner.events = runner.events, None
        return step._replace(events=events)

    def _decode(self, action: Action) -> list[Any]:
        """Of a joint action, a runner reads only the part of the policy whose turn it is."""
        roster = self._runners[0].roster
        if not roster.has_several_policies:
            return super()._decode(action)
        decoded: dict[int, list[Any]] = {}
        rows = []
        for column, runner in enumerate(self._runners):
            name, _, actions, _ = roster.policies[index := roster.policy_of[runner.agent]]
            if index not in decoded:
                decoded[index] = actions.decode(roster.own_action(index, action))
            rows.append({name: decoded[index][column]})
        return rows
