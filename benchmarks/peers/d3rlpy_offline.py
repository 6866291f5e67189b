"""The peer's side of benchmarks/offline: d3rlpy on a log of Hopper.

Arguments: the CSV file, iql or td3_bc, the gradient steps, the width of both hidden layers, the
seed, the threads and the episodes to play. It prints its steps a second and its mean return.
IQL has the settings of its paper for these tasks, and sees the whole log.
"""

import json
import sys
import time

import d3rlpy
import gymnasium as gym
import numpy as np
import torch

WARM_UP = 200


def dataset(path: str) -> d3rlpy.dataset.ReplayBuffer:
    table = np.genfromtxt(path, delimiter=",", skip_header=1, dtype=np.float32)
    episodes = []
    for rows in np.split(table, 1 + np.flatnonzero(np.diff(table[:, 0]))):
        # It takes the last row for a decision only after a true ending.
        terminated = bool(rows[-2, -1])
        rows = np.nan_to_num(rows[:-1] if terminated else rows)
        episodes.append(
            d3rlpy.dataset.Episode(rows[:, 1:12], rows[:, 12:15], rows[:, 15:16], terminated)
        )
    return d3rlpy.dataset.create_infinite_replay_buffer(episodes)


def learner(name: str, steps: int, width: int) -> d3rlpy.algos.QLearningAlgoBase:
    encoder = d3rlpy.models.VectorEncoderFactory([width, width])
    shared = {"actor_encoder_factory": encoder, "critic_encoder_factory": encoder}
    shared["observation_scaler"] = d3rlpy.preprocessing.StandardObservationScaler()
    if name == "td3_bc":
        return d3rlpy.algos.TD3PlusBCConfig(**shared).create()
    decay = d3rlpy.optimizers.CosineAnnealingLRFactory(T_max=steps)
    return d3rlpy.algos.IQLConfig(
        actor_optim_factory=d3rlpy.optimizers.AdamFactory(lr_scheduler_factory=decay),
        value_encoder_factory=encoder,
        reward_scaler=d3rlpy.preprocessing.ReturnBasedRewardScaler(multiplier=1000.0),
        **shared,
    ).create()


def main(path: str, name: str, *numbers: str) -> None:
    steps, width, seed, threads, episode_count = map(int, numbers)
    torch.set_num_threads(threads)
    d3rlpy.seed(seed)
    agent, times = learner(name, steps, width), {}

    def note(_agent: object, _epoch: int, step: int) -> None:
        if step in (WARM_UP, steps):
            times[step] = time.perf_counter()

    quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
    agent.fit(dataset(path), steps, n_steps_per_epoch=steps, callback=note, **quiet)
    returns = []
    for number in range(episode_count):
        env, total, is_over = gym.make("Hopper-v5"), 0.0, False
        seen = env.reset(seed=10**9 + number)[0]
        while not is_over:
            seen, reward, terminated, truncated, _ = env.step(
                agent.predict(seen[None].astype(np.float32))[0]
            )
            total, is_over = total + reward, terminated or truncated
        returns.append(total)
    speed = (steps - WARM_UP) / (times[steps] - times[WARM_UP])
    print(json.dumps({"steps_per_second": speed, "return": np.mean(returns) if returns else None}))


if __name__ == "__main__":
    main(*sys.argv[1:])
