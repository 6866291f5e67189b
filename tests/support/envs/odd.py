"""Environments with unusual spaces, or that take only some seeds."""

import numpy as np
from gymnasium import spaces

from tests.support.envs.basic import Base, Spaced


def unsupported(side):
    odd = spaces.Dict({"inner": spaces.Dict({"list": spaces.OneOf([spaces.Discrete(2)])})})
    return (
        Spaced(odd, spaces.Discrete(2))
        if side == "observation"
        else Spaced(spaces.Discrete(2), odd)
    )


class LegacySeeding(Base):
    def reset(self, *, seed=None, options=None):
        self.legacy = np.random.RandomState(seed)
        return super().reset(seed=seed)


class BadLevel(Base):
    def begin(self, options):
        if self.np_random_seed == (1 << 32) + 3:
            raise ValueError("no such level")


class Moves(spaces.Discrete):
    pass


class OwnSpace(Base):
    action_space = Moves(2)
