"""CartPole without its two velocities, which only an agent with memory can balance."""

import gymnasium as gym
import numpy as np
from gymnasium.envs.classic_control import CartPoleEnv

_POSITIONS = [0, 2]


class CartPoleHiddenVelocity(gym.ObservationWrapper):
    metadata = CartPoleEnv.metadata

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(CartPoleEnv(render_mode=render_mode))
        full = self.env.observation_space
        assert isinstance(full, gym.spaces.Box)
        self.observation_space = gym.spaces.Box(full.low[_POSITIONS], full.high[_POSITIONS])

    def get_observation_names(self) -> list[str]:
        return ["cart position", "pole angle"]

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[_POSITIONS]
