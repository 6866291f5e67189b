"""Environments whose keys, masks and shapes are awkward to export or to store."""

import gymnasium as gym
import numpy as np
from gymnasium import spaces

UNIT = spaces.Box(-1, 1, (1,), np.float32)


class Sampled(gym.Env):
    """Three steps of random observations."""

    observation_space, action_space = UNIT, spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action):
        self.steps += 1
        return self.observe(), 1.0, self.steps == 3, False, {}

    def number(self, shape=(1,)):
        return self.np_random.uniform(-1, 1, shape).astype(np.float32)

    def observe(self):
        if isinstance(self.observation_space, spaces.Dict):
            return {key: self.number(each.shape) for key, each in self.observation_space.items()}
        return self.number(self.observation_space.shape)


class Keyed(Sampled):
    def __init__(self, keys=("walker/joints",)):
        self.observation_space = spaces.Dict([(key, UNIT) for key in keys])


class Warehouse(Sampled):
    observation_space = spaces.Dict({"склад": spaces.Box(-1, 1, (2, 3)), "спрос": UNIT})


class Dial(Sampled):
    def __init__(self, most=1.0):
        self.action_space = spaces.Box(-most, most, (1,), np.float32)


class WideDial(Dial):
    def __init__(self):
        super().__init__(5.0)


class Screen(Sampled):
    observation_space = spaces.Box(0, 255, (32, 32, 3), np.uint8)

    def observe(self):
        return self.np_random.integers(256, size=(32, 32, 3), dtype=np.uint8)


class Remote(Sampled):
    def __init__(self, api_key):
        self.api_key = api_key


class TwoChoices(Sampled):
    action_space = spaces.MultiDiscrete([2, 3])

    def action_masks(self):
        return np.ones(5, bool)


class TwoMasks(Sampled):
    action_space = spaces.MultiDiscrete([2, 3])
    observation_space = spaces.Dict(
        x=UNIT, action_mask=spaces.Tuple([spaces.MultiBinary(2), spaces.MultiBinary(3)])
    )

    def observe(self):
        return {"x": self.number(), "action_mask": (np.int8([0, 1]), np.int8([1, 0, 1]))}


def listed():
    return [Sampled()]


class Mirrored(gym.ObservationWrapper):
    def observation(self, observation):
        return -observation


class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward
