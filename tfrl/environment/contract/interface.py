"""Checks that what a factory or a wrapper returned is one Gymnasium environment."""

from typing import Any

import gymnasium as gym

from tfrl.system.errors import UserError


def check_is_environment(env: Any, origin: str) -> None:
    if not isinstance(env, gym.Env):
        raise UserError(f"{origin} gave a {type(env).__name__}. {_remedy(env)}")
    for name in ("observation_space", "action_space"):
        if not isinstance(getattr(env, name, None), gym.Space):
            raise UserError(f"{origin} has no {name}. Set it to a Gymnasium space in __init__.")


def _remedy(given: Any) -> str:
    if hasattr(given, "num_envs") or isinstance(given, list | tuple):
        return (
            "tfrl makes the copies itself: return one gymnasium.Env, and give their number as "
            "--environment_count."
        )
    if callable(given):
        return "Call it, and return the environment that it makes."
    return "Derive it from gymnasium.Env, or from PettingZoo's AECEnv or ParallelEnv."
