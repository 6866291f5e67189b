"""Makes a two-player game a one-player environment, by playing the other side."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from tfrl.environment.opening.raw_reward import RawRewardMeter
from tfrl.runs.folder import RunFolder
from tfrl.spaces.actions import ActionSpec
from tfrl.spaces.masks import current_mask, find_hook
from tfrl.system.errors import UserError

Opponent = Callable[[Any, np.ndarray, np.random.Generator], Any]
"""Returns an action, given the observation, the flat action mask and a seeded generator."""


class AgainstOpponent(gym.Wrapper):
    """Wraps a turn-based, two-player game so that an opponent answers each of the agent's moves.

    The game's `step` makes one move for whichever side is next, and the sides alternate. Its
    observation is the view of the side to move next, and its reward goes to the side that has
    just moved. The game is zero-sum, so the opponent's reward counts against the agent.

    opponent: "random", a function as `Opponent` describes, or the folder of a run to play against.
    first: "agent", "opponent" or "random".
    checkpoint: for a run, "latest", "best" or a step.
    """

    def __init__(
        self,
        game: gym.Env,
        opponent: str | os.PathLike[str] | Opponent = "random",
        first: str = "random",
        checkpoint: str | int = "latest",
    ) -> None:
        super().__init__(game)
        if str(first).lower() not in ("agent", "opponent", "random"):
            raise UserError(f'"first" must be agent, opponent or random, not {first!r}.')
        if isinstance(game, RawRewardMeter):
            raise UserError(
                "AgainstOpponent defines the reward, so it cannot be one of --env_wrappers. "
                "Apply it in a factory, and give that as --env_type."
            )
        self._first = first.lower()
        self._actions = ActionSpec(game.action_space)
        self._new_opponent: Callable[[], Opponent]
        if callable(opponent):
            self._new_opponent = lambda: opponent
        elif _means_random(opponent):
            self._new_opponent = lambda: lambda _, mask, rng: self._actions.random(mask, rng)
        else:
            from tfrl.exporting.opponent import StoredOpponent

            self.has_stored_opponent = True
            self._new_opponent = StoredOpponent(os.fspath(opponent), str(checkpoint), game).new_game
        self._opponent = self._new_opponent()
        self._generator = np.random.default_rng()
        self._score = self._opening_reward = 0.0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        if seed is not None:
            self._generator = np.random.default_rng([seed, 1])
        self._opponent = self._new_opponent()
        self._score = self._opening_reward = 0.0
        wins_toss = self._first == "random" and self._generator.random() < 0.5
        if self._first == "opponent" or wins_toss:
            observation, reward, terminated, truncated, info = self._answer(observation, info)
            if terminated or truncated:
                raise UserError('The game ended before the agent could move. Use first="agent".')
            self._opening_reward = float(reward)
        return observation, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, own, terminated, truncated, info = self.env.step(action)
        reward, self._opening_reward = float(own) - self._opening_reward, 0.0
        if terminated or truncated:
            # This observation is the opponent's view, so no value may be bootstrapped from it.
            terminated, truncated = True, False
        else:
            observation, theirs, terminated, truncated, info = self._answer(observation, info)
            reward -= float(theirs)
        self._score += reward
        return observation, reward, terminated, truncated, info

    def get_statistics(self) -> dict[str, Any]:
        inner = find_hook(self.env, "get_statistics")
        score = self._score
        rates = {"win_rate": score > 0, "draw_rate": score == 0, "loss_rate": score < 0}
        return {**(inner() if inner else {}), **rates}

    def _answer(self, observation: Any, info: dict[str, Any]) -> tuple[Any, ...]:
        mask = current_mask(self._actions, find_hook(self.env, "action_masks"), observation, info)
        return self.env.step(self._opponent(observation, mask, self._generator))


def _means_random(opponent: object) -> bool:
    """Whether `opponent` is "random" in any letter case, unless that spelling is a run's folder."""
    if not isinstance(opponent, str) or opponent.lower() != "random":
        return False
    return opponent == "random" or not RunFolder(Path(opponent)).is_run()
