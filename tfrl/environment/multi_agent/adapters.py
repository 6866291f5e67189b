"""Gives PettingZoo's two interfaces one form: a turn for each decision of any agent."""

import collections
import copy
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym

from tfrl.system.errors import UserError


class AgentView(NamedTuple):
    """What an agent is given when its turn comes, or when it leaves."""

    agent: int
    reward: float
    """All that it has received since its last decision."""
    info: dict[str, Any]
    observation: Any = None
    """For one that leaves, None unless it is truncated and the environment gives it."""
    state: Any = None
    is_truncated: bool = False


Progress = tuple[AgentView | None, list[AgentView]]
"""The agent whose turn it is, or None at the episode's end, and the agents that have just left."""


def is_pettingzoo(env: Any) -> bool:
    """One that is a `gymnasium.Env` too has been made into a single agent's environment."""
    library = sys.modules.get("pettingzoo")
    if library is None or isinstance(env, gym.Env):
        return False
    return isinstance(env, library.AECEnv | library.ParallelEnv)


def adapt(game: Any, step_limit: int | None) -> "TurnTaking":
    from pettingzoo import ParallelEnv
    from pettingzoo.utils import wrappers

    # These only catch calls out of order and illegal actions, of which tfrl makes none. They take
    # two thirds of a step's time in tic-tac-toe.
    guards = (
        wrappers.OrderEnforcingWrapper,
        wrappers.AssertOutOfBoundsWrapper,
        wrappers.TerminateIllegalWrapper,
    )
    while type(game) in guards and not _has_additions(game):
        game = game.env
    return (_ParallelTurns if isinstance(game, ParallelEnv) else _AecTurns)(game, step_limit)


def _has_additions(wrapper: Any) -> bool:
    """Whether a user has set attributes on it, such as a `state_space` or a hook."""
    return any(name != "env" and not name.startswith("_") for name in vars(wrapper))


class TurnTaking(gym.Env):
    """Holds a PettingZoo environment. It is a `gymnasium.Env` for rendering, hooks and closing,
    but `reset` and `step` return `Progress`, which a `GameRunner` reads.
    """

    is_parallel = False
    reset: Callable[..., Progress]  # type: ignore[assignment]
    step: Callable[..., Progress]  # type: ignore[assignment]

    def __init__(self, game: Any, step_limit: int | None) -> None:
        """step_limit: the most decisions of any one agent in an episode."""
        self.game, self.step_limit = game, step_limit
        self.agents = list(getattr(game, "possible_agents", ()))
        if not self.agents:
            raise UserError(
                "The environment has no possible_agents, and policies are built before it plays. "
                "List every agent that may ever act there, in __init__."
            )
        self._indices = {agent: index for index, agent in enumerate(self.agents)}
        self.observation_space = gym.spaces.Tuple(self._spaces("observation_space"))
        self.action_space = gym.spaces.Tuple(self._spaces("action_space"))
        self.metadata = getattr(game, "metadata", {})
        self.render_mode = getattr(game, "render_mode", None)
        self.reads_state = False
        self.on_step: Callable[[], None] | None = None
        """Called after each decision in an AEC environment, while its `rewards` are that step's."""

    def render(self) -> Any:
        return self.game.render()

    def close(self) -> None:
        self.game.close()

    def has_wrapper_attr(self, name: str) -> bool:
        return hasattr(self.game, name) or hasattr(self.game.unwrapped, name)

    def get_wrapper_attr(self, name: str) -> Any:
        return getattr(self.game if hasattr(self.game, name) else self.game.unwrapped, name)

    def _spaces(self, method: str) -> list[gym.Space]:
        try:
            spaces = [getattr(self.game, method)(agent) for agent in self.agents]
        except (AttributeError, LookupError, TypeError):
            spaces = [None]
        if not all(isinstance(each, gym.Space) for each in spaces):
            raise UserError(
                f"The environment's {method}(agent) must return a Gymnasium space for each of "
                "its possible_agents."
            )
        return spaces

    def _index(self, agent: Any) -> int:
        try:
            return self._indices[agent]
        except KeyError:
            raise UserError(f"The agent {agent!r} is not among possible_agents.") from None

    def _state(self) -> Any:
        return self.game.state() if self.reads_state else None


class _AecTurns(TurnTaking):
    def reset(self, *, seed: int | None = None, options: Any = None) -> Progress:  # type: ignore[override]
        self._decisions = [0] * len(self.agents)
        self._playing: set[int] = set()
        self._has_left: set[int] = set()
        self.game.reset(seed=seed)
        return self._advance()

    def step(self, action: Any) -> Progress:  # type: ignore[override]
        self.game.step(action)
        if self.on_step:
            self.on_step()
        return self._advance()

    def _advance(self) -> Progress:
        """Steps the agents that are done out of the game, up to one that has to decide."""
        game = self.game
        left = self._dropped() if len(game.agents) < len(self._playing) else []
        while game.agents:
            index = self._index(game.agent_selection)
            observation, reward, terminated, truncated, info = game.last()
            info = info or {}
            if not (terminated or truncated):
                if self._decisions[index] == self.step_limit:
                    return None, left + self._cut_short()
                self._decisions[index] += 1
                self._playing.add(index)
                return AgentView(index, _number(reward), info, observation, self._state()), left
            if any(each.agent == index for each in left):
                raise UserError(
                    f"{self.agents[index]} is done, but is still selected after step(None). Begin "
                    "step() with: if the selected agent is done, return self._was_dead_step(action)"
                )
            left.append(self._leaving(index, reward, info, observation, terminated))
            game.step(None)
        return None, left + self._dropped()

    def _dropped(self) -> list[AgentView]:
        """Those that were taken off `agents` without a last turn. They are still paid."""
        gone = self._playing - set(map(self._index, self.game.agents))
        if not self.game.agents:  # One that has never moved may have won or lost too.
            others = set(range(len(self.agents))) - self._has_left
            gone |= {index for index in others if self._owed(self.agents[index])}
        truncations = self.game.truncations
        return [self._out_of_turn(i, not truncations.get(self.agents[i])) for i in sorted(gone)]

    def _cut_short(self) -> list[AgentView]:
        return [self._out_of_turn(self._index(each), False) for each in self.game.agents]

    def _out_of_turn(self, index: int, terminated: bool) -> AgentView:
        game, agent = self.game, self.agents[index]
        terminated = terminated or game.terminations.get(agent)
        seen = game.observe(agent) if agent in game.agents and not terminated else None
        return self._leaving(
            index, self._owed(agent), game.infos.get(agent) or {}, seen, terminated
        )

    def _owed(self, agent: Any) -> Any:
        return self.game._cumulative_rewards.get(agent, 0)

    def _leaving(
        self, index: int, reward: Any, info: dict[str, Any], observation: Any, terminated: bool
    ) -> AgentView:
        view = AgentView(index, _number(reward), info)
        self._playing.discard(index)
        self._has_left.add(index)
        if terminated:
            return view
        # The environment may reuse its arrays in the steps that remove its agents.
        observation, state = copy.deepcopy((observation, self._state()))
        return view._replace(observation=observation, state=state, is_truncated=True)


class _ParallelTurns(TurnTaking):
    """The agents decide one by one, all on the same observations. Then the environment steps."""

    is_parallel = True

    def reset(self, *, seed: int | None = None, options: Any = None) -> Progress:  # type: ignore[override]
        result = self.game.reset(seed=seed)
        if not (isinstance(result, tuple) and [isinstance(x, dict) for x in result] == [True] * 2):
            raise UserError("reset() must return (observations, infos), as dicts by agent.")
        self._owed: dict[Any, float] = {}
        """The rewards that each agent in the episode has not yet been shown."""
        self._steps = 0
        return self._receive(result[0], {}, {}, {}, result[1])

    def step(self, action: Any) -> Progress:  # type: ignore[override]
        self._actions[self.agents[self._waiting.popleft().agent]] = action
        if self._waiting:
            return self._waiting[0], []
        result = self.game.step(self._actions)
        if len(result) != 5 or not all(isinstance(each, dict) for each in result):
            raise UserError(
                "step() must return (observations, rewards, terminations, truncations, infos), as "
                "dicts by agent."
            )
        self._steps += 1
        return self._receive(*result)

    def _receive(self, *result: dict[Any, Any]) -> Progress:
        observations, rewards, terminations, truncations, infos = result
        owed, present, state = self._owed, set(self.game.agents), self._state()
        for agent in self.game.agents:
            owed.setdefault(agent, 0.0)
        for agent, reward in rewards.items():
            owed[agent] = owed.get(agent, 0.0) + _number(reward)
        waiting, left = [], []
        for agent in sorted(owed, key=self._index):
            seen, info = observations.get(agent), infos.get(agent) or {}
            view = AgentView(self._indices[agent], owed[agent], info, seen, state)
            if terminations.get(agent) or not (agent in present or truncations.get(agent)):
                left.append(view._replace(observation=None))
            elif truncations.get(agent) or self._steps == self.step_limit:
                left.append(view._replace(is_truncated=True))
            else:
                if seen is not None:  # Otherwise it sits this step out.
                    waiting.append(view)
                    owed[agent] = 0.0
                continue
            del owed[agent]
        if owed and not waiting:
            raise UserError(f"The episode goes on, but {next(iter(owed))} got no observation.")
        self._waiting, self._actions = collections.deque(waiting), dict[Any, Any]()
        return waiting[0] if waiting else None, left


def _number(reward: Any) -> float:
    try:
        return float(reward.item() if hasattr(reward, "item") else reward)
    except (TypeError, ValueError):
        raise UserError(f"An agent's reward must be one number, not {reward!r:.60}.") from None
