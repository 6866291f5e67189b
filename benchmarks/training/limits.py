"""Prints the steps per second that no trainer could pass on this machine.

A limit is the speed of the environments with no agent, or of the networks' matrix products alone.
"""

import json
import multiprocessing
import os
import time

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import ale_py
import gymnasium as gym
import numpy as np

SECONDS = 2
CORES = 2
PASSES = 1 + 4 * 3
"""In forward passes: one to act, and in each of 4 epochs one forward and two backward."""


def calls_per_second(function) -> float:
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < SECONDS:
        function(count)
        count += 1
    return count / (time.perf_counter() - start)


def alone(name: str) -> float:
    env = gym.make(name, disable_env_checker=True)
    if "Pong" in name:
        env = gym.wrappers.AtariPreprocessing(env)
    actions = [env.action_space.sample() for _ in range(1000)]

    def step(count: int) -> None:
        if any(env.step(actions[count % 1000])[2:4]):
            env.reset()

    env.reset(seed=1)
    return calls_per_second(step)


def on_each_core(name: str) -> float:
    with multiprocessing.Pool(CORES) as pool:
        return sum(pool.map(alone, [name] * CORES, chunksize=1))


def vector_form() -> float:
    env = gym.make_vec("CartPole-v1", 8, "vector_entry_point")
    actions = np.random.default_rng(1).integers(2, size=(1000, 8))
    env.reset(seed=1)
    return 8 * calls_per_second(lambda count: env.step(actions[count % 1000]))


def flops(rows: int, size: int) -> float:
    """Of matrix products on one core."""
    left, right = np.ones((rows, size), np.float32), np.ones((size, size), np.float32)
    return 2 * rows * size * size * calls_per_second(lambda _: left @ right)


def forward(*sizes: int) -> int:
    """The operations of one forward pass through dense layers of these sizes."""
    return 2 * int(np.dot(sizes[:-1], sizes[1:]))


if __name__ == "__main__":
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    small, large = flops(256, 64), flops(1024, 1024)
    mlps = PASSES * (forward(4, 64, 64, 2) + forward(4, 64, 64, 1))
    lstms = mlps + PASSES * 2 * forward(64 + 64, 4 * 64)
    nature_cnn = 18.1e6 * PASSES
    # For each of 256 samples: target actor and critics, two critics trained, and every second
    # time the actor trained through one critic.
    td3 = 256 * (3 + 2 * 3 + (3 + 2) / 2) * forward(4, 64, 64, 1)
    # The next action, two target critics, two critics trained, and the actor trained through both.
    sac_passes = 256 * (1 + 2 + 2 * 3 + 3 + 2 * 2)
    figures = {
        "cartpole_limit": on_each_core("CartPole-v1"),
        "lander_limit": on_each_core("LunarLander-v3"),
        "hopper_limit": on_each_core("Hopper-v5"),
        "vector_form_limit": vector_form(),
        "products_limit": small / mlps,
        "products_two_limit": CORES * small / mlps,
        "large_products_limit": CORES * large / (PASSES * 2 * forward(4, 512, 512, 2)),
        "lstm_products_limit": small / lstms,
        "td3_products_limit": small / td3,
        "sac_products_limit": small / (sac_passes * forward(4, 64, 64, 1)),
        "sac_large_products_limit": CORES * large / (sac_passes * forward(4, 256, 256, 1)),
        "pong_limit": 1 / (1 / alone("PongNoFrameskip-v4") + nature_cnn / (CORES * large)),
        "small_gigaflops": small / 1e9,
        "large_gigaflops": large / 1e9,
    }
    print(json.dumps(figures))
