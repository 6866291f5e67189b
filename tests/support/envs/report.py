"""Environments whose inputs, names and troubles are known."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces


class Dials(gym.Env):
    """A wide dial, a narrow one and a stuck one. A step pays the narrow one times the action."""

    observation_space = spaces.Box(-1000, 1000, (3,))

    def __init__(self, scale=1.0, pays=1.0, stuck=7.0, names=None, is_continuous=False, limit=8):
        self.scale, self.pays, self.stuck, self.limit = scale, pays, stuck, limit
        self.names = names or ["wide", "narrow", "stuck"]
        self.action_space = spaces.Box(-1, 1, (1,)) if is_continuous else spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return self.turn(), {}

    def step(self, action):
        self.t += 1
        reward = self.pays * float(self.seen[1]) * float(np.sum(action) - 0.5)
        return self.turn(), reward, False, self.t == self.limit, {}

    def turn(self):
        wide, narrow, third = self.np_random.uniform(-1, 1, 3)
        self.seen = np.float32([100 * wide, 0.01 * self.scale * narrow, self.stuck or third])
        return self.seen.copy()

    def get_observation_names(self):
        return self.names


class Lottery(Dials):
    """Its rewards have nothing to do with what is seen or done."""

    def step(self, action):
        return self.turn(), self.np_random.normal(), True, False, {}


def make():
    return Dials()
