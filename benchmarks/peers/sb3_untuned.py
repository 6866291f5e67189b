"""Stable-Baselines3's side of `general.py`: its default PPO with `VecNormalize`.

Arguments: `train` or `test`, the environment, the steps, the seed and a folder. A test prints the
mean return. Where the environment has action masks, which tfrl uses, the peer is `MaskablePPO`.
"""

import runpy
import sys
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize


class TaxiMasks(gym.Wrapper):
    def action_masks(self) -> np.ndarray:
        return self.unwrapped.action_mask(self.unwrapped.s).astype(bool)


def make(name: str) -> gym.Env:
    if ".py:" in name:
        path, _, kind = name.rpartition(":")
        return gym.wrappers.FlattenObservation(runpy.run_path(path)[kind]())
    if name.startswith("MiniGrid"):
        image_and_direction = gym.wrappers.FilterObservation(
            gym.make(f"minigrid:{name}"), ["image", "direction"]
        )
        return gym.wrappers.FlattenObservation(image_and_direction)
    return TaxiMasks(gym.make(name)) if name.startswith("Taxi") else gym.make(name)


def main(job: str, name: str, steps: str, seed: str, folder: str) -> None:
    torch.set_num_threads(1)  # Faster than two, for networks of this size.
    algorithm, evaluate = PPO, evaluate_policy
    if make(name).has_wrapper_attr("action_masks"):
        from sb3_contrib import MaskablePPO as algorithm
        from sb3_contrib.common.maskable.evaluation import evaluate_policy as evaluate
    model_path, moments_path = Path(folder, "model"), str(Path(folder, "moments"))
    if job == "train":
        plain = make_vec_env(lambda: make(name), 1, seed=int(seed))
        is_box = isinstance(plain.observation_space, gym.spaces.Box)
        environment = VecNormalize(plain, norm_obs=is_box)
        model = algorithm("MlpPolicy", environment, seed=int(seed), device="cpu")
        model.learn(int(steps)).save(model_path)
        environment.save(moments_path)
        return
    plain = make_vec_env(lambda: make(name), 20, seed=1000 * int(seed))
    environment = VecNormalize.load(moments_path, plain)
    environment.training = environment.norm_reward = False
    print(evaluate(algorithm.load(model_path), environment, 100)[0])


if __name__ == "__main__":
    main(*sys.argv[1:])
