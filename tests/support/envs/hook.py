"""Environments for hooks to change."""

import numpy as np
from gymnasium import spaces

from tests.support.envs.basic import Base


class Levels(Base):
    """Each step pays the level."""

    limit = 4

    def __init__(self, level=0, size=1, fails_at=None):
        self.level, self.fails_at, self.total = level, fails_at, 0
        self.observation_space = spaces.Box(-1, 1, (size,))

    def observe(self):
        return np.zeros(self.observation_space.shape, np.float32)

    def act(self, action):
        self.total += 1
        assert self.total != self.fails_at
        return float(self.level), False

    def promote(self, by=1):
        self.level += by
        return self.level, self.t
