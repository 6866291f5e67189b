"""The interface of environments that run inside the compiled graph."""

import abc
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import load_env_creator

TWINS: dict[str, str] = {}
"""For a Gymnasium id, its graph twin as `module:Class`. A twin's state equals the Gymnasium
environment's `state`, so Gymnasium can draw its episodes."""


class GraphWorld(abc.ABC):
    """B copies of an environment as pure TensorFlow functions of a float32 state [B, S].

    All randomness comes in as `noise`: float32 [B, noise_size], uniform in [0, 1).
    tfrl resets ended episodes and applies the time limit.

    Optional methods, on tensors:
        action_masks(state): bool [B, options], in the flat layout.
        get_statistics(state): a dict of [B] numbers, read at an episode's last state.
    Optional methods, on one NumPy state [S]:
        get_screen(state), get_heatmap_observations(state): as the Gymnasium hooks of those names.
    """

    observation_space: gym.Space
    action_space: gym.Space
    noise_size: int = 1
    max_episode_steps: int | None = None

    @abc.abstractmethod
    def reset(self, noise: Any) -> Any:
        """The first state [B, S]."""

    @abc.abstractmethod
    def step(self, state: Any, action: Any, noise: Any) -> tuple[Any, Any, Any]:
        """The next state [B, S], the reward [B] and terminated, bool [B].

        `action` is nested and typed like the action space, with a leading B.
        """

    @abc.abstractmethod
    def observe(self, state: Any) -> Any:
        """The observation, nested like the observation space, with a leading B."""


def make_twin(env_id: str) -> GraphWorld:
    twin: Any = load_env_creator(TWINS[env_id])
    return twin()
