"""Environments with rare events, whose means are known."""

from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

ONE = np.ones(1, np.float32)


class Insurance(gym.Env):
    """Action 0 costs 1. Action 1 costs 60 one time in twenty, so 3 on average."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return ONE, {}

    def step(self, action):
        return ONE, -60.0 * (self.np_random.random() < 0.05) if action else -1.0, True, False, {}


class Bumps(gym.Env):
    """Six steps. The second and third cost 1, and only the fourth reports a `crash`."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return ONE, {"cost": 100.0}

    def step(self, action):
        self.time += 1
        info = {"cost": np.float32(self.time in (2, 3)), "step": 1, "note": "text"}
        info |= {"crash": True} if self.time == 4 else {}
        return ONE, 0.0, self.time == 6, False, info


class LateCrumb(Bumps):
    """Pays a tiny reward, which a short look at the environment would miss."""

    action_space = spaces.Box(-1, 1, (1,))

    def step(self, action):
        observation, _, terminated, truncated, _ = super().step(action)
        return observation, 1e-6 * terminated, terminated, truncated, {}


def shifted_reach():
    """Its wrapper changes step()'s reward, and not compute_reward()'s."""
    return gym.wrappers.TransformReward(gym.make("PointReach-v0"), lambda reward: reward + 1)


class Scrapes(ParallelEnv):
    """Four rounds. In the first two, one of the two agents has a cost of 1."""

    possible_agents = ("careful", "hasty")
    metadata: ClassVar = {}

    def observation_space(self, agent):
        return Bumps.observation_space

    def action_space(self, agent):
        return Bumps.action_space

    def reset(self, seed=None, options=None):
        self.agents, self.time = list(self.possible_agents), 0
        return dict.fromkeys(self.agents, ONE), {each: {"cost": 100.0} for each in self.agents}

    def step(self, actions):
        self.time += 1
        agents, is_over = self.agents, self.time == 4
        self.agents = [] if is_over else agents
        infos = {each: {"cost": float(each == "hasty" and self.time < 3)} for each in agents}
        return *(dict.fromkeys(agents, each) for each in (ONE, 1.0, is_over, False)), infos
