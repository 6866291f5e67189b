"""Gives PettingZoo's two interfaces one form: a turn for each decision of any agent."""

import collections
import contextlib
import copy
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import gymnasium as gym

from tfrl.environment.multi_agent.accounts import RewardAccounts, reward_number
from tfrl.environment.opening.raw_reward import Adapter
from tfrl.system.errors import UserError

_EVERYONE = "__all__"
"""RLlib's key among the flags, which ends the episode."""


class AgentView(NamedTuple):
    """What an agent is given when its turn comes, when it leaves, or while it is away."""

    agent: int
    reward: float
    """All that it has received since its last view."""
    info: dict[str, Any]
    observation: Any = None
    """For one that leaves, None unless it is truncated and the environment gives it."""
    state: Any = None
    is_truncated: bool = False
    is_resting: bool = False
    """It has no turn and no flag that ends its return, so it may yet come back."""
    is_late: bool = False
    """It had left before, and has not joined again."""


Progress = tuple[AgentView | None, list[AgentView]]
"""The agent whose turn it is, or None at the episode's end, and news of those out of play."""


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


def lengthen_episodes(game: Any, step_limit: int) -> None:
    """Raises the game's own limit, `max_cycles`. Some of PettingZoo's keep it in an inner `env`."""
    for holder in (game.unwrapped, getattr(game.unwrapped, "env", None)):
        own = getattr(holder, "max_cycles", None)
        if isinstance(own, int) and 0 < own < step_limit:
            holder.max_cycles = step_limit  # type: ignore[union-attr]


def _has_additions(wrapper: Any) -> bool:
    """Whether a user has set attributes on it, such as a `state_space` or a hook."""
    return any(name != "env" and not name.startswith("_") for name in vars(wrapper))


class TurnTaking(Adapter):
    """Holds a PettingZoo environment. It is a `gymnasium.Env` for rendering, hooks and closing,
    but `reset` and `step` return `Progress`, which a `GameRunner` reads.
    """

    is_parallel = False
    reset: Callable[..., Progress]  # type: ignore[assignment]
    step: Callable[..., Progress]  # type: ignore[assignment]

    def __init__(self, game: Any, step_limit: int | None) -> None:
        """step_limit: the most decisions of any one agent in an episode."""
        self.game, self.step_limit = game, step_limit
        self.parts = [game.unwrapped, game]  # Its wrappers pass reads on, but not writes.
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
        self.refuse: Callable[[str, str], None]
        """The run's `EnvironmentConfig.refuse`, which whoever plays sets before reset()."""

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
        self._playing: set[Any] = set()
        """The agents that have decided, and have been listed and unflagged ever since."""
        self._done: set[Any] = set()
        """Those that have been flagged, and have not joined again. They may still be listed."""
        self._removed: set[Any] = set()
        """Those of them that are off the list, so that to be on it again is to join."""
        self._accounts = RewardAccounts(self.refuse)
        self.game.reset(seed=seed)
        return self._advance()

    def step(self, action: Any) -> Progress:  # type: ignore[override]
        self.game.step(action)
        self._accounts.add_step(self.game.rewards)
        return self._advance()

    def _advance(self) -> Progress:
        """Steps the agents that are done out of the game, up to one that has to decide."""
        game, stepped_out = self.game, []
        dropped = self._playing.difference(game.agents)
        left = [self._out_of_turn(agent) for agent in sorted(dropped, key=self._index)]
        if self._removed and (joined := self._removed.intersection(game.agents)):
            left += [self._while_away(agent) for agent in sorted(joined, key=self._index)]
            self._removed -= joined
            self._done -= joined
        if _EVERYONE in game.terminations or _EVERYONE in game.truncations:
            terminated, truncated = _ends_for_everyone(game.terminations, game.truncations)
            if terminated or truncated:
                return None, left + self._end(terminated, truncated)
        while game.agents:
            index = self._index(agent := game.agent_selection)
            if agent in stepped_out and self._is_done(agent):
                if all(map(self._is_done, game.agents)):
                    break
                raise UserError(
                    f"{agent} is done, but is still selected after step(None). Begin step() with: "
                    "if the selected agent is done, return self._was_dead_step(action)"
                )
            observation, cumulative, terminated, truncated, info = game.last()
            if not (terminated or truncated) and self._decisions[index] == self.step_limit:
                return None, left + self._end(False, True)
            reward = self._accounts.settle(agent, cumulative, agent in self._playing)
            if not (terminated or truncated):
                self._decisions[index] += 1
                self._playing.add(agent)
                self._done.discard(agent)
                return AgentView(index, reward, info or {}, observation, self._state()), left
            view = AgentView(index, reward, info or {}, is_late=agent in self._done)
            left.append(view if terminated else self._truncated(view, observation))
            stepped_out.append(agent)
            game.step(None)
            self._note_done(agent)
        return None, left + self._end(False, False, stepped_out)

    def _is_done(self, agent: Any) -> bool:
        return bool(self.game.terminations.get(agent) or self.game.truncations.get(agent))

    def _note_done(self, agent: Any) -> None:
        self._playing.discard(agent)
        self._done.add(agent)
        if agent not in self.game.agents:
            self._removed.add(agent)

    def _while_away(self, agent: Any) -> AgentView:
        index, is_late = self._indices[agent], agent in self._done
        return AgentView(index, self._settle(agent), {}, is_resting=not is_late, is_late=is_late)

    def _end(
        self, terminated: bool, truncated: bool, settled: Sequence[Any] = ()
    ) -> list[AgentView]:
        """Pays everyone. One that has left, or has never moved, may have won or lost too."""
        views = []
        for agent in (each for each in self.agents if each not in settled):
            if agent in self._playing:
                views.append(self._out_of_turn(agent, terminated, truncated))
            elif (view := self._while_away(agent)).reward:
                views.append(view)
        return views

    def _out_of_turn(
        self, agent: Any, terminated: bool = False, truncated: bool = False
    ) -> AgentView:
        """For one that gets no last turn. Its own flags count before those that are given."""
        game = self.game
        view = AgentView(self._indices[agent], self._settle(agent), game.infos.get(agent) or {})
        self._playing.discard(agent)
        if self._is_done(agent):
            terminated, truncated = game.terminations.get(agent), game.truncations.get(agent)
            self._note_done(agent)
        if terminated or not truncated:
            return view._replace(is_resting=not terminated)
        seen = None
        with contextlib.suppress(LookupError, ValueError):  # It has forgotten a dropped agent.
            seen = game.observe(agent)
        return self._truncated(view, seen)

    def _settle(self, agent: Any) -> float:
        cumulative = self.game._cumulative_rewards
        is_kept = agent in self._playing and agent in cumulative and agent in self.game.rewards
        return self._accounts.settle(agent, cumulative.get(agent, 0), is_kept)

    def _truncated(self, view: AgentView, observation: Any) -> AgentView:
        # The environment may reuse its arrays in the steps that remove its agents.
        observation, state = copy.deepcopy((observation, self._state()))
        return view._replace(observation=observation, state=state, is_truncated=True)


class _ParallelTurns(TurnTaking):
    """The agents decide one by one, all on the same observations. Then the environment steps."""

    is_parallel = True

    def reset(self, *, seed: int | None = None, options: Any = None) -> Progress:  # type: ignore[override]
        result = self.game.reset(seed=seed)
        is_pair = isinstance(result, tuple) and len(result) == 2
        if not (is_pair and all(isinstance(each, dict) for each in result)):
            raise UserError("reset() must return (observations, infos), as dicts by agent.")
        self._playing: set[Any] = set()
        """The agents that have had a turn, and no flag since."""
        self._done: set[Any] = set()
        """Those that have had a flag, and no turn since. They may still be listed."""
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
        listed, state = set(self.game.agents), self._state()
        all_terminated, all_truncated = _ends_for_everyone(terminations, truncations)
        all_truncated |= self._steps == self.step_limit
        waiting, left = [], []
        for agent in sorted(listed.union(self._playing, rewards), key=self._index):
            seen, info = observations.get(agent), infos.get(agent) or {}
            reward = reward_number(rewards.get(agent, 0.0))
            view = AgentView(self._indices[agent], reward, info, seen, state)
            is_late = agent in self._done
            terminated, truncated = terminations.get(agent), truncations.get(agent)
            has_turn = seen is not None and agent in listed
            if not (terminated or truncated):
                terminated = all_terminated
                truncated = all_truncated and (has_turn or not listed)
            if terminated or truncated:
                self._playing.discard(agent)
                self._done.add(agent)
                last = None if terminated else seen
                view = view._replace(observation=last, is_truncated=not terminated)
                left.append(view._replace(is_late=is_late))
            elif has_turn:
                self._playing.add(agent)
                self._done.discard(agent)
                waiting.append(view)
            else:
                left.append(
                    view._replace(observation=None, is_resting=not is_late, is_late=is_late)
                )
        if not (waiting or all_truncated or listed <= self._done):
            raise UserError(
                f"The episode goes on, but {min(listed - self._done, key=self._index)} got no "
                "observation, and no other agent did. Give one to each agent that is to act. Flag "
                "one that is done in terminations or truncations, and take it off `agents`."
            )
        self._waiting = collections.deque(waiting)
        self._actions: dict[Any, Any] = {}
        return waiting[0] if waiting else None, left


def _ends_for_everyone(
    terminations: Mapping[Any, Any], truncations: Mapping[Any, Any]
) -> tuple[bool, bool]:
    return bool(terminations.get(_EVERYONE)), bool(truncations.get(_EVERYONE))
