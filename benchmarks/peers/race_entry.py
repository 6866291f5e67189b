"""Stable-Baselines3's and SBX's side of `race.py`, run in the peer's own environment.

Arguments: a JSON description of the work, and the thread count. A race prints a line of JSON after
each validation, as in tfrl's metrics.jsonl. A trial prints its seconds.
"""

import importlib
import json
import os
import sys
import time

# RL Zoo 2.9's hyperparameters. SBX takes the same ones.
MUJOCO = {"learning_starts": 10_000}
ZOO = {
    "CartPole-v1": {
        "n_envs": 8,
        "n_steps": 32,
        "batch_size": 256,
        "gae_lambda": 0.8,
        "gamma": 0.98,
        "n_epochs": 20,
        "ent_coef": 0.0,
        "learning_rate": lambda left: 1e-3 * left,
        "clip_range": lambda left: 0.2 * left,
    },
    "Acrobot-v1": {
        "learning_rate": 6.3e-4,
        "batch_size": 128,
        "buffer_size": 50_000,
        "learning_starts": 0,
        "gamma": 0.99,
        "target_update_interval": 250,
        "train_freq": 4,
        "gradient_steps": -1,
        "exploration_fraction": 0.12,
        "exploration_final_eps": 0.1,
        "policy_kwargs": {"net_arch": [256, 256]},
    },
    "Pendulum-v1": {"learning_rate": 1e-3},
    "LunarLander-v3": {
        "n_envs": 16,
        "n_steps": 1024,
        "batch_size": 64,
        "gae_lambda": 0.98,
        "gamma": 0.999,
        "n_epochs": 4,
        "ent_coef": 0.01,
    },
    "Hopper-v5": MUJOCO,
    "HalfCheetah-v5": MUJOCO,
}


def race(work: dict, threads: int) -> None:
    if work["peer"] == "sbx":  # XLA sizes its thread pool by the cores that the process may use.
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])
    if work["cache"]:  # As tfrl has one.
        os.environ["JAX_COMPILATION_CACHE_DIR"] = work["cache"]
        os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    import torch
    from stable_baselines3.common.callbacks import BaseCallback
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    torch.set_num_threads(threads)
    library = importlib.import_module({"sb3": "stable_baselines3", "sbx": "sbx"}[work["peer"]])
    name, seed, episodes = work["env_type"], work["seed"], work["episodes"]
    settings = dict(ZOO[name])
    environments = make_vec_env(name, settings.pop("n_envs", 1), seed)
    model = getattr(library, work["algorithm"].upper())(
        "MlpPolicy", environments, seed=seed, device="cpu", **settings
    )
    validation = make_vec_env(name, episodes, 1000 * seed)  # All at once, which is fastest.

    class Validate(BaseCallback):
        done = 0

        def _on_step(self) -> bool:
            if (due := self.num_timesteps // work["interval"]) > self.done:
                self.done, (score, _) = due, evaluate_policy(model, validation, episodes)
                row = {"global_step": self.num_timesteps, "validation_extrinsic_reward": score}
                print(json.dumps(row, default=float), flush=True)
            return True

    class Time(BaseCallback):
        start = None

        def _on_step(self) -> bool:
            first, last = work["trial"]
            if self.start is None and self.num_timesteps >= first:
                self.start = time.perf_counter()
            if self.num_timesteps >= last:
                print(time.perf_counter() - self.start)
            return self.num_timesteps < last

    model.learn(work["budget"], Validate() if work["job"] == "race" else Time())


if __name__ == "__main__":
    race(json.loads(sys.argv[1]), int(sys.argv[2]))
