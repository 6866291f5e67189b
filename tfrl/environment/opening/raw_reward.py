"""Measures rewards beneath wrappers that change them, so that reported returns stay raw."""

from collections.abc import Iterator
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

_SCALING = (gym.wrappers.ClipReward, gym.wrappers.NormalizeReward)


class RawRewardMeter(gym.Wrapper):
    """A wrapper that sums the rewards passing through it, and notices real ends and resets."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._unread = 0.0
        self.game_is_over = False
        self.game_count = 0

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.game_count += 1
        return self.env.reset(seed=seed, **({} if options is None else {"options": options}))

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        reward: Any = result[1]
        self._unread += reward if type(reward) is float else float(np.sum(reward))
        self.game_is_over = bool(result[2] or result[3])
        return result

    def take(self) -> float:
        """The reward since the last call."""
        reward, self._unread = self._unread, 0.0
        return reward


def wrappers_of(env: gym.Env) -> Iterator[gym.Wrapper]:
    """The environment's wrappers, outermost first."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def layers_of(env: gym.Env) -> list[gym.Env]:
    """The environment's wrappers, outermost first, and then the environment itself."""
    return [*wrappers_of(env), env.unwrapped]


class Adapter(gym.Env):
    """Gives Gymnasium's interface to an object of the user's that has another."""

    parts: list[Any]
    """The objects that hold its state and its attributes, in the order in which to search them."""


def parts_of(env: gym.Env) -> list[Any]:
    """What lies beneath the environment's wrappers."""
    return env.unwrapped.parts if isinstance(env.unwrapped, Adapter) else [env.unwrapped]


def add_raw_reward_meter(env: gym.Env, more_wrappers_follow: bool) -> gym.Env:
    """Puts a `RawRewardMeter` inside any wrappers that scale rewards, or that are yet to come."""
    scaling = [each for each in wrappers_of(env) if isinstance(each, _SCALING)]
    if scaling:
        scaling[-1].env = RawRewardMeter(scaling[-1].env)
        return env
    return RawRewardMeter(env) if more_wrappers_follow else env


def find_meter(env: gym.Env) -> RawRewardMeter | None:
    return next((each for each in wrappers_of(env) if isinstance(each, RawRewardMeter)), None)
