"""Reproduces the scores in the docs: trains with the presets, then tests.

python -m benchmarks.algorithms.scores [--only 'maze,sac_*'] [--jobs 2]
"""

import argparse
import fnmatch
import runpy
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import ROOT, tested, tfrl

SEEDS = "101,102,103"
FIVE_SEEDS = "101,102,103,104,105"
"""The presets were tuned on other seeds."""
DQN_SEEDS = "1,2,3,4,5"
ADVANTAGE_WEIGHTED = f"{ROOT}/examples/custom_algorithm.py:AdvantageWeighted"


class Task(NamedTuple):
    flags: dict
    target: float | None
    metrics: tuple[str, ...] = ("extrinsic_reward",)
    seeds: str = SEEDS


def on(env_type: str, steps: int, **flags: object) -> dict:
    return {"env_type": env_type, "max_timestep": steps, "show_episodes": "none"} | flags


def off_policy(algorithm: str, env_type: str, steps: int, target: float) -> Task:
    seeds = DQN_SEEDS if algorithm == "dqn" else FIVE_SEEDS
    return Task(on(env_type, steps, algorithm=algorithm), target, seeds=seeds)


TASKS = {
    "maze": Task({}, 0.95, ("success",)),
    "cartpole": Task(on("CartPole-v1", 100_000), 495),
    "cartpole_gymnasium": Task(on("CartPole-v1", 100_000, env_backend="gymnasium"), 495),
    "cartpole_a2c": Task(on("CartPole-v1", 500_000, algorithm="a2c"), None),
    "cartpole_advantage_weighted": Task(
        on("CartPole-v1", 100_000, preset="none", algorithm=ADVANTAGE_WEIGHTED), 300
    ),
    "cartpole_a3c": Task(on("CartPole-v1", 500_000, algorithm="a3c", thread_count=2), 400),
    "cartpole_asynchronous": Task(
        on("CartPole-v1", 200_000, asynchronous=True, thread_count=2, environment_count=32), 475
    ),
    "pendulum": Task(on("Pendulum-v1", 100_000), -200),
    "pendulum_gymnasium": Task(on("Pendulum-v1", 200_000, env_backend="gymnasium"), -200),
    "cartpole_overlap": Task(
        on("CartPole-v1", 100_000, env_backend="gymnasium", overlap=True), 495
    ),
    "pendulum_overlap": Task(
        on("Pendulum-v1", 200_000, env_backend="gymnasium", overlap=True), -200
    ),
    "acrobot": Task(on("Acrobot-v1", 1_000_000), -85),
    "lunar_lander": Task(on("LunarLander-v3", 1_000_000), 240),
    "lunar_lander_overlap": Task(on("LunarLander-v3", 1_000_000, overlap=True), 240),
    "hopper": Task(on("Hopper-v5", 1_000_000), 2100),
    "door_key": Task(on("MiniGrid-DoorKey-5x5-v0", 200_000), 0.95),
    "hidden_velocity": Task(on("CartPoleHiddenVelocity-v1", 200_000), 475),
    "breast_cancer": Task(
        on("CsvClassification-v0", 300_000), None, ("accuracy", "f1", "features_revealed")
    ),
    "sac_pendulum": off_policy("sac", "Pendulum-v1", 20_000, -160),
    "sac_hopper": Task(
        on("Hopper-v5", 100_000, algorithm="sac"), 2000, seeds="106,107,108,109,110"
    ),
    "sac_half_cheetah": off_policy("sac", "HalfCheetah-v5", 100_000, 6000),
    "sac_fetch_reach": Task(
        on("FetchReach-v4", 20_000, algorithm="sac", hindsight=True), 0.95, ("success",), FIVE_SEEDS
    ),
    "dqn_cartpole": off_policy("dqn", "CartPole-v1", 50_000, 475),
    "dqn_acrobot": off_policy("dqn", "Acrobot-v1", 100_000, -85),
    "dqn_mountain_car": off_policy("dqn", "MountainCar-v0", 120_000, -115),
    "dqn_lunar_lander": off_policy("dqn", "LunarLander-v3", 200_000, 200),
}
CRITICS: dict[str, dict] = {"none": {}, "layer": {}, "batch": {}}
CRITICS["hyperspherical"] = {"normalize_rewards": True, "initial_temperature": 0.01}
CRITIC_SETTINGS = {
    "algorithm": "sac",
    "preset": "none",
    "replay_start": 5000,
    "initial_temperature": 1,
    "tau": 0.005,
}
CRITIC_SETTINGS |= {"normalize_rewards": False, "learning_rate": 2e-3}
CRITIC_SETTINGS |= {"learning_rate_schedule": "linear", "learning_rate_decay_rate": 0.1}
# These chose SAC's default, so they use a tuning seed.
TASKS |= {
    f"critics_{name}_{kind}": Task(
        on(env_type, 100_000, n_step=n_step, critic_normalization=kind) | CRITIC_SETTINGS | flags,
        None,
        seeds="4",
    )
    for name, env_type, n_step in (
        ("hopper", "Hopper-v5", 3),
        ("half_cheetah", "HalfCheetah-v5", 1),
    )
    for kind, flags in CRITICS.items()
}


def score(name: str, seed: int) -> dict:
    with tempfile.TemporaryDirectory() as scratch:
        flags = TASKS[name].flags | {"seed": seed, "log_dir": Path(scratch, "run")}
        if name == "breast_cancer":
            runpy.run_path(str(ROOT / "examples/breast_cancer_csv.py"))["write"](f"{scratch}/a.csv")
            flags["env_kwargs"] = {"path": f"{scratch}/a.csv"}
        seconds = tfrl("train", flags, {"TFRL_CACHE_DIR": f"{scratch}/cache"}).seconds
        return tested(flags["log_dir"]) | {"seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=",".join(TASKS), help="among " + ", ".join(TASKS))
    parser.add_argument("--seeds", help="by default, each task's own")
    parser.add_argument("--jobs", type=int, default=1, help="more than 1 distorts the times")
    options = parser.parse_args()
    patterns = options.only.split(",")
    names = [name for pattern in patterns for name in fnmatch.filter(TASKS, pattern)]
    if unknown := [pattern for pattern in patterns if not fnmatch.filter(TASKS, pattern)]:
        parser.error(f"unknown tasks: {', '.join(unknown)}")
    print("| Task | Metric | Seeds | Mean | Target | Training seconds |\n|---|---|---|---|---|---|")
    with ThreadPoolExecutor(options.jobs) as pool:
        pending = {
            name: [
                pool.submit(score, name, int(seed))
                for seed in (options.seeds or TASKS[name].seeds).split(",")
            ]
            for name in names
        }
        for name, futures in pending.items():
            results, target = [each.result() for each in futures], TASKS[name].target
            for metric in TASKS[name].metrics:
                mean = statistics.mean(each[metric] for each in results)
                verdict = (
                    "" if target is None else f"{target} {'met' if mean >= target else 'MISSED'}"
                )
                each_seed = ", ".join(f"{each[metric]:.4g}" for each in results)
                seconds = ", ".join(f"{each['seconds']:.0f}" for each in results)
                print(
                    f"| {name} | {metric} | {each_seed} | {mean:.4g} | {verdict} | {seconds} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
