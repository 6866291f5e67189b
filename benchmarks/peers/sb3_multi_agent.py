"""Stable-Baselines3's side of `multi_agent.py`, set up as in PettingZoo's tutorials.

Arguments: a task's module, the seed, the most steps and the most seconds. It prints a line of
JSON with the steps taken, the seconds of training and the score.
"""

import importlib
import json
import sys
import time

import gymnasium as gym
import numpy as np
import supersuit
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.utils import set_random_seed

GAMES, EPISODES = 2000, 300


class Deadline(BaseCallback):
    def __init__(self, seconds: float) -> None:
        super().__init__()
        self._end = time.perf_counter() + seconds

    def _on_step(self) -> bool:
        return time.perf_counter() < self._end


class BothSides(gym.Env):
    """One policy makes every move, and a step's reward is the mover's."""

    def __init__(self, game) -> None:
        self.game, first = game, game.possible_agents[0]
        self.observation_space = game.observation_space(first)["observation"]
        self.action_space = game.action_space(first)

    def reset(self, *, seed=None, options=None):
        self.game.reset(seed=seed)
        return self._look(), {}

    def step(self, action):
        game, mover = self.game, self.game.agent_selection
        game.step(action)
        ends = game.terminations[mover], game.truncations[mover]
        return self._look(), game.rewards[mover], *ends, {}

    def action_masks(self):
        return self._seen["action_mask"]

    def _look(self):
        self._seen = self.game.observe(self.game.agent_selection)
        return self._seen["observation"]


def against_random(model: MaskablePPO, game, seed: int) -> dict[str, float]:
    """Greedy play, from each seat in turn."""
    generator, results = np.random.default_rng(seed), []
    for number in range(GAMES):
        game.reset(seed=number)
        own = game.possible_agents[number % 2]
        for agent in game.agent_iter():
            seen, reward, terminated, truncated, _ = game.last()
            mask, action = seen["action_mask"], None
            if terminated or truncated:
                results += [reward] * (agent == own)
            elif agent == own:
                action = model.predict(seen["observation"], None, None, True, mask)[0].item()
            else:
                action = generator.choice(np.flatnonzero(mask))
            game.step(action)
    return {"win_rate": float(np.mean(np.array(results) > 0))}


def padded(module):
    """One policy needs equal spaces, and must then be told which agent it is."""
    env = module.parallel_env()
    if len({env.observation_space(each).shape for each in env.possible_agents}) == 1:
        return env
    env = supersuit.pad_action_space_v0(supersuit.pad_observations_v0(env))
    return supersuit.agent_indicator_v0(env)


def team_return(model: PPO, env, seed: int) -> dict[str, float]:
    total = 0.0
    for number in range(EPISODES):
        seen, _ = env.reset(seed=1000 * seed + number)
        while env.agents:
            actions = model.predict(np.array([seen[a] for a in env.agents]), deterministic=True)[0]
            seen, rewards, *_ = env.step(dict(zip(env.agents, actions.tolist(), strict=True)))
            total += sum(rewards.values())
    return {"team_return": total / EPISODES}


def main(name: str, seed: int, steps: int, seconds: float) -> None:
    torch.set_num_threads(1)  # Faster than two, for networks of this size.
    module, is_game = importlib.import_module(name), ".classic." in name
    if is_game:
        model = MaskablePPO("MlpPolicy", BothSides(module.env()), seed=seed, device="cpu")
    else:
        copies = supersuit.pettingzoo_env_to_vec_env_v1(padded(module))
        copies = supersuit.concat_vec_envs_v1(copies, 8, num_cpus=2, base_class="stable_baselines3")
        set_random_seed(seed)  # PPO's own `seed` calls a method that SuperSuit lacks.
        model = PPO("MlpPolicy", copies, learning_rate=1e-3, batch_size=256, device="cpu")
    start = time.perf_counter()
    model.learn(steps, Deadline(seconds))
    result = {"steps": model.num_timesteps, "seconds": time.perf_counter() - start}
    model.env.close()
    if is_game:
        print(json.dumps(result | against_random(model, module.env(), seed)))
    else:
        print(json.dumps(result | team_return(model, padded(module), seed)))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), float(sys.argv[4]))
