"""Times Stable-Baselines3 on one workload. `speed.py` runs this in the peer's own environment."""

import json
import sys
import time

import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env


def main(work: dict, threads: int) -> None:
    torch.set_num_threads(threads)
    model = PPO(
        "MlpPolicy",
        make_vec_env("CartPole-v1", work["environment_count"], seed=1),
        n_steps=work["batch_size"],
        batch_size=work["minibatch_size"],
        n_epochs=work["epoch_count"],
        ent_coef=0.01,
        seed=1,
        device="cpu",
    )
    model.learn(work["environment_count"] * work["batch_size"])  # Warms up.
    start, first = time.perf_counter(), model.num_timesteps
    model.learn(work["peer_steps"], reset_num_timesteps=False)
    print((model.num_timesteps - first) / (time.perf_counter() - start))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), int(sys.argv[2]))
