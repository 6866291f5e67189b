"""A task of the kind that the ensemble is for: only long repeats find the reward, and only short
ones can keep it.
"""

import numpy as np
from gymnasium.envs.classic_control.pendulum import PendulumEnv, angle_normalize

STEP_LIMIT = 200
_UPRIGHT = np.radians(15)


class SparsePendulum(PendulumEnv):
    """Gymnasium's pendulum, starting near the bottom. It pays 1 for each step near the top."""

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.step_count = np.array([np.pi, 0]) + self.state / 20, 0
        return self._get_obs(), {}

    def step(self, action):
        observation = super().step(action)[0]
        self.step_count += 1
        is_up = abs(angle_normalize(self.state[0])) < _UPRIGHT
        return observation, float(is_up), False, self.step_count == STEP_LIMIT, {}
