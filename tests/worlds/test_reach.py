"""The world in which a point reaches for goals."""

import gymnasium as gym
import numpy as np
from gymnasium.utils.env_checker import check_env


def test_the_reaching_world():
    env = gym.make("PointReach-v0", render_mode="rgb_array").unwrapped
    check_env(env)
    seen, _ = env.reset(seed=0)
    for _ in range(20):
        seen, reward, _, _, info = env.step((seen["desired_goal"] - seen["observation"]) / 0.15)
    assert (reward, info) == (0, {"is_success": True})
    per_axis = gym.make("PointReach-v0", reward_per_axis=True).unwrapped
    assert per_axis.compute_reward(np.array([[0, 0.1]]), np.zeros((1, 2)), {}).tolist() == [
        [0, -0.5]
    ]
