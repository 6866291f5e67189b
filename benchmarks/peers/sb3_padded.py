"""The peer's side of `sets.py`: MaskablePPO with `VecNormalize`, on a padded queue.

Arguments: Dispatch's as JSON, the steps and the seed. It prints when training ended, and then the
mean returns of the agent and of the rule on the same episodes.
"""

import json
import runpy
import sys
import time
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

EXAMPLE = runpy.run_path("examples/dispatch.py")
EPISODES = 100


class Padded(gym.ObservationWrapper):
    """A row for each place in the queue: the job's features, and whether there is one."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.rows = np.zeros((env.action_space.n, 4), np.float32)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (self.rows.size,))

    def observation(self, jobs: np.ndarray) -> np.ndarray:
        self.jobs, self.rows = jobs, np.zeros_like(self.rows)
        self.rows[: len(jobs), :3], self.rows[: len(jobs), 3] = jobs, 1
        return self.rows.ravel()

    def action_masks(self) -> np.ndarray:
        return self.rows[:, 3] > 0


def mean_return(env: Padded, choose: Any) -> float:
    total = 0.0
    for seed in range(EPISODES):
        seen, is_over = env.reset(seed=seed)[0], False
        while not is_over:
            seen, reward, is_over, _, _ = env.step(choose(seen))
            total += reward
    return total / EPISODES


def main(arguments: str, steps: str, seed: str) -> None:
    def make() -> Padded:
        return Padded(EXAMPLE["Dispatch"](**json.loads(arguments)))

    def agent(seen: np.ndarray) -> int:
        seen, mask = environments.normalize_obs(seen), env.action_masks()
        return int(model.predict(seen, action_masks=mask, deterministic=True)[0])

    def rule(_: np.ndarray) -> int:
        return EXAMPLE["apparent_tardiness_cost"](env.jobs, None, None)

    torch.set_num_threads(1)  # Faster than two, for networks of this size.
    environments = VecNormalize(make_vec_env(make, 8, seed=int(seed)))
    # Its default of 2,048 steps for each update, from eight environments, which is quicker.
    model = MaskablePPO("MlpPolicy", environments, n_steps=256, seed=int(seed), device="cpu")
    model.learn(int(steps))
    end, env = time.time(), make()
    print(json.dumps([end, mean_return(env, agent), mean_return(env, rule)]))


if __name__ == "__main__":
    main(*sys.argv[1:])
