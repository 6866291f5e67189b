"""Steps PettingZoo environments in the calling thread."""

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
