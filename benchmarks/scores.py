"""Reproduces the scores in the docs: trains with the presets, then tests.

python benchmarks/scores.py [--only cartpole,maze] [--jobs 2]
"""

import argparse
import runpy
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from runs import ROOT, tested, tfrl

SEEDS = "101,102,103"
"""The presets were tuned on other seeds."""
ADVANTAGE_WEIGHTED = f"{ROOT}/examples/custom_algorithm.py:AdvantageWeighted"


class Task(NamedTuple):
    flags: dict
    target: float | None
    metrics: tuple[str, ...] = ("extrinsic_reward",)


def on(env_type: str, steps: int, **flags: object) -> dict:
    return {"env_type": env_type, "max_timestep": steps, "show_episodes": "none"} | flags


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
    parser.add_argument("--seeds", default=SEEDS)
    parser.add_argument("--jobs", type=int, default=1, help="more than 1 distorts the times")
    options = parser.parse_args()
    names, seeds = options.only.split(","), [int(each) for each in options.seeds.split(",")]
    if unknown := set(names) - set(TASKS):
        parser.error(f"unknown tasks: {', '.join(unknown)}")
    print("| Task | Metric | Seeds | Mean | Target | Training seconds |\n|---|---|---|---|---|---|")
    with ThreadPoolExecutor(options.jobs) as pool:
        pending = {name: [pool.submit(score, name, seed) for seed in seeds] for name in names}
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
