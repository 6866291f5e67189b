"""The acting loop, where several agents take turns in each environment."""

import numpy as np

from tfrl.environment.backends.base import Backend
from tfrl.environment.multi_agent.turns import TURN, Turn
from tfrl.environment.spec import EnvironmentSpec
from tfrl.environment.stepping.acting import ActingLoop, Actor, Decision
from tfrl.environment.supervisor import Supervisor
from tfrl.spaces.context import MEMORY


class TurnTakingLoop(ActingLoop):
    """Keeps a recurrent state for each agent, and one past version for each episode's opponents.

    The noise may have two more columns than the actions need: the flag of a random action, and the
    past version for an episode that begins with that row.
    """

    def __init__(
        self, spec: EnvironmentSpec, backend: Backend, actor: Actor, supervisor: Supervisor
    ) -> None:
        super().__init__(spec, backend, actor, supervisor)
        self._roster, self._columns = spec.lineup, np.arange(backend.count)
        self._memories = self.state[:, None].repeat(spec.turns_per_round, 1)
        self._snapshots = np.zeros(backend.count)
        self._noise_size = spec.actions.logit_count + spec.actions.number_count
        self._recall()

    def step(self, noise: np.ndarray) -> Decision:
        observation = self.view.observation
        turn = observation[TURN]
        if noise.shape[1] > (size := self._noise_size) + 1:
            self._snapshots = np.where(self._snapshots, self._snapshots, noise[:, -1])
            turn[:, Turn.SNAPSHOT] = self._snapshots
            noise = noise[:, : size + noise[:, size].any()]
        if has_memory := self.state.size:
            observation = {name: each for name, each in observation.items() if name != MEMORY}
        decision, state = self._decide(observation, noise)
        step = decision.step
        for column, (_, taken, _) in (step.events or {}).items():
            if taken:
                own = self._roster.own_action(int(turn[column, Turn.POLICY]), decision.action)
                own.choices[column], own.numbers[column] = taken.choices[0], taken.numbers[0]
        for column in step.finals:
            self._snapshots[column] = 0
        self.view = step.view
        if has_memory:
            self._memories[self._columns, turn[:, Turn.AGENT].astype(int)] = state
            self._recall()
        return decision

    def _recall(self) -> None:
        """Fetches the states of the agents whose turn it is, and keeps them with the view."""
        if self.state.size:
            turn = self.view.observation[TURN]
            own = self._memories[self._columns, turn[:, Turn.AGENT].astype(int)]
            self.state = np.where(turn[:, Turn.IS_FIRST, None], 0, own)
            self.view.observation[MEMORY] = self.state
