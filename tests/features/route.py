"""An environment for novelty's tests. Drawing processes import it, so it needs no TensorFlow."""

import numpy as np

from tests.support.envs.basic import Base, spaces


class Route(Base):
    """Shows the numbers of its route in turn, whatever the agent does."""

    observation_space = spaces.Box(-99, 99, (1,))

    def __init__(self, route=(0, 1, 0, 1, 2, 2)):
        self.route, self.limit = route, len(route) - 1

    def observe(self):
        return np.float32([self.route[self.t]])
