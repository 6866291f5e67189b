"""Sample Factory's side of `speed.py`, run in the peer's own environment.

Arguments: a JSON description of the work, and the cores to use. It prints its steps per second.
On one core it runs in its serial mode, and on more in its default, asynchronous one.
"""

import json
import sys
import tempfile
import time

import gymnasium as gym
from sample_factory.algo.runners.runner import AlgoObserver
from sample_factory.cfg.arguments import parse_full_cfg, parse_sf_args
from sample_factory.envs.env_utils import register_env
from sample_factory.train import make_runner


class Clock(AlgoObserver):
    def __init__(self) -> None:
        self.readings: list[tuple[float, int]] = []

    def on_training_step(self, runner, training_iteration_since_resume) -> None:
        self.readings.append((time.perf_counter(), sum(runner.env_steps.values())))


def make(name, cfg=None, env_config=None, render_mode=None) -> gym.Env:
    return gym.make(name)


def speed(work: dict, cores: int, folder: str) -> float:
    steps = work["environment_count"] * work["batch_size"]
    settings = {
        "env": "CartPole-v1",
        "train_dir": folder,
        "device": "cpu",
        "serial_mode": cores == 1,
        "async_rl": cores > 1,
        "batched_sampling": True,
        "num_workers": cores,
        "worker_num_splits": 1,
        "num_envs_per_worker": work["environment_count"] // cores,
        "rollout": work["batch_size"],
        "batch_size": work["minibatch_size"],
        "num_batches_per_epoch": steps // work["minibatch_size"],
        "num_epochs": work["epoch_count"],
        "use_rnn": False,
        "actor_critic_share_weights": False,
        "nonlinearity": "tanh",
        "normalize_input": False,
        "normalize_returns": False,
        "decorrelate_envs_on_one_worker": False,
        "train_for_env_steps": work["steps"],
    }
    arguments = [f"--{name}={value}" for name, value in settings.items()]
    arguments += ["--encoder_mlp_layers", "64", "64"]
    register_env("CartPole-v1", make)
    _, runner = make_runner(parse_full_cfg(parse_sf_args(arguments)[0], arguments))
    runner.register_observer(clock := Clock())
    runner.init()
    runner.run()
    (start, first), (end, last) = clock.readings[3], clock.readings[-1]  # After warming up.
    return (last - first) / (end - start)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(speed(json.loads(sys.argv[1]), int(sys.argv[2]), scratch))
