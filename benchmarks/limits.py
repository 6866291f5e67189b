"""Prints what bounds tfrl's speed on this machine: environments alone, and matrix products."""

import json
import os
import time

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import ale_py
import gymnasium as gym
import numpy as np

SECONDS = 3


def calls_per_second(function) -> float:
    start, count = time.perf_counter(), 0
    while time.perf_counter() - start < SECONDS:
        function(count)
        count += 1
    return count / (time.perf_counter() - start)


def alone(env: gym.Env) -> float:
    def step(count: int) -> None:
        if any(env.step(np.int64(count % 2))[2:4]):
            env.reset()

    env.reset(seed=1)
    return calls_per_second(step)


def vector_form() -> float:
    env = gym.make_vec("CartPole-v1", 8, "vector_entry_point")
    actions = np.random.default_rng(1).integers(2, size=(1000, 8))
    env.reset(seed=1)
    return 8 * calls_per_second(lambda count: env.step(actions[count % 1000]))


def gigaflops(rows: int, size: int) -> float:
    left, right = np.ones((rows, size), np.float32), np.ones((size, size), np.float32)
    return 2e-9 * rows * size * size * calls_per_second(lambda _: left @ right)


if __name__ == "__main__":
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    figures = {
        "cartpole_alone": alone(gym.make("CartPole-v1", disable_env_checker=True)),
        "cartpole_vector_form_alone": vector_form(),
        "pong_alone": alone(gym.wrappers.AtariPreprocessing(gym.make("PongNoFrameskip-v4"))),
        "gigaflops_256x64x64_one_core": gigaflops(256, 64),
        "gigaflops_1024x1024x1024_one_core": gigaflops(1024, 1024),
    }
    print(json.dumps(figures))
