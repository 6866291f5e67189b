"""Acting in self-play: the live policy makes its own moves, and past versions the opponents'."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfrl.algorithms.acting.agent import Agent
from tfrl.environment.multi_agent.turns import TURN, Turn
from tfrl.environment.stepping.acting import Actor
from tfrl.environment.stepping.exploration import PolicyNoise
from tfrl.networks.opponent_pool import POOL, OpponentPool, scores_against_live
from tfrl.spaces.actions import ActionSpec
from tfrl.spaces.observations import Observation


def training_actor(agent: Agent, make_actor: Callable[[Agent], Actor]) -> Actor:
    return PoolActor(agent, make_actor) if agent.network.opponent_pool else make_actor(agent)


class PoolActor:
    """An `Actor`. The live policy stands in for a snapshot that the pool lacks, or has dropped."""

    def __init__(self, agent: Agent, make_actor: Callable[[Agent], Actor]) -> None:
        self._agent, self._make_actor, self._live = agent, make_actor, make_actor(agent)
        self._past: dict[float, Actor] = {}
        self._slots: dict[int, Agent] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {"_live": self._live, "_past": self._past}

    def initial_state(self, width: int) -> np.ndarray:
        return self._live.initial_state(width)

    def refresh(self) -> None:
        self._live.refresh()
        pool = self._agent.network.opponent_pool
        assert pool is not None
        self._past = {
            number: self._past.get(number) or self._load(pool, slot)
            for slot, number in enumerate(pool.records["number"].tolist())
            if number
        }

    def __call__(
        self, observation: Observation, mask: np.ndarray, state: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        policy, _, following = self._live(observation, mask, state)
        players = observation[TURN][:, Turn.SNAPSHOT] * observation[TURN][:, Turn.IS_OPPONENT]
        for number in self._past.keys() & players.tolist():
            # On all rows, so that a row's result does not depend on the others.
            theirs, _, after = self._past[number](observation, mask, state)
            rows = (players == number)[:, None]
            policy = np.where(rows, theirs, policy)
            following = np.where(rows, after, following) if state.size else following
        return policy, None, following

    def _load(self, pool: OpponentPool, slot: int) -> Actor:
        if slot not in self._slots:
            config, spec = self._agent.config, self._agent.spec
            network = config.make_network(spec)
            # Or each slot would keep a pool of its own.
            own = self._agent.network.variables
            network.variables |= {k: v for k, v in own.items() if k.startswith(POOL)}
            network.opponent_pool = None
            self._slots[slot] = Agent(config, spec, self._agent.compiler, network)
        pool.load(slot, self._slots[slot].network.variables)
        return self._make_actor(self._slots[slot])


class PoolNoise(PolicyNoise):
    """Adds a column to other noise: a snapshot, drawn more often the more it wins.

    It follows the column that flags random actions, which is added too if the noise has none.
    """

    def __init__(self, inner: PolicyNoise, pool: OpponentPool, actions: ActionSpec) -> None:
        self._inner, self._pool, self.generator = inner, pool, inner.generator
        self._size = actions.logit_count + actions.number_count + 1

    def draw(self, shape: tuple[int, int], dtype: Any) -> np.ndarray:
        noise, records = self._inner.draw(shape, dtype), self._pool.records
        if not (scores := scores_against_live(records)).any():
            return noise
        drawn = self.generator.choice(records["number"], (*shape, 1), p=scores / scores.sum())
        is_random = np.zeros((*shape, self._size - noise.shape[-1]))
        return np.concatenate([noise, is_random, drawn], axis=-1, dtype=dtype)

    def count(self, is_over: np.ndarray) -> None:
        self._inner.count(is_over)

    def state(self) -> dict[str, Any]:
        return self._inner.state()

    def restore(self, state: dict[str, Any]) -> None:
        self._inner.restore(state)
