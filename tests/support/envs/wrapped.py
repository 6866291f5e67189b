"""Wrappers that change rewards, or end an episode at a lost life."""

import gymnasium as gym

from tests.support.envs.basic import Lives, clipped


class EpisodicLife(gym.Wrapper):
    is_over, lives = True, 0

    def step(self, action):
        observation, reward, self.is_over, truncated, info = self.env.step(action)
        lost, self.lives = info["lives"] < self.lives, info["lives"]
        self.last = observation, info
        return observation, reward, self.is_over or lost, truncated, info

    def reset(self, **arguments):
        if self.is_over:
            self.last = self.env.reset(**arguments)
            self.lives = self.last[1]["lives"]
        return self.last


class StopsAtFirstLife(EpisodicLife):
    def reset(self, **arguments):
        self.is_over = True
        return super().reset(**arguments)


def clipped_lives():
    return clipped(Lives())
