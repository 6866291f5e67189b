"""Compares --preset=general with Stable-Baselines3's default PPO, on twelve tasks at equal steps.

python -m benchmarks.algorithms.general [--only tuned|held_out|NAME,...]
    [--learners general,sb3,none]

Each run's result is added to --results, and a run that is there already is not repeated. Only the
first seed's runs are timed, one at a time, so start this on an idle machine.
"""

import argparse
import json
import os
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.harness import ROOT, lines_of, peer_python, tested, tfrl
from tfrl.report.comparison import interquartile_mean

STEPS = 100_000
SEEDS = (101, 102, 103, 104, 105)
"""The preset was tuned on other seeds."""
MATCH_MARGIN = 0.02
"""A mean normalised score that is at most this far below the peer's matches it."""


class Task(NamedTuple):
    env_type: str
    random: float
    solved: float
    """The returns whose normalised scores are 0 and 1."""


TUNED = {
    "pendulum": Task("Pendulum-v1", -1208, -150),
    "lunar_lander": Task("LunarLanderContinuous-v3", -213, 200),
    "double_pendulum": Task("InvertedDoublePendulum-v5", 49, 9100),
    "reacher": Task("Reacher-v5", -43.3, -3.75),
    "taxi": Task("Taxi-v4", -191, 8),
    "door_key": Task("MiniGrid-DoorKey-5x5-v0", 0.04, 1),
}
HELD_OUT = {
    "acrobot": Task("Acrobot-v1", -497, -100),
    "bipedal_walker": Task("BipedalWalker-v3", -106, 300),
    "walker": Task("Walker2d-v5", 2, 3000),
    "frozen_lake": Task("FrozenLake-v1", 0.01, 0.7),
    "lava_gap": Task("MiniGrid-LavaGapS6-v0", 0.02, 1),
    "inventory": Task(f"{ROOT}/examples/inventory.py:Inventory", 81, 138.1),
}
TASKS = TUNED | HELD_OUT


def run_tfrl(preset: str, env_type: str, seed: int, scratch: str) -> tuple[float, float]:
    flags = {"env_type": env_type, "preset": preset, "max_timestep": STEPS, "seed": seed}
    flags |= {"show_episodes": "none", "log_dir": Path(scratch, "run")}
    seconds = tfrl("train", flags, {"TFRL_CACHE_DIR": f"{scratch}/cache"}).seconds
    return tested(flags["log_dir"])["extrinsic_reward"], seconds


def run_sb3(env_type: str, seed: int, scratch: str) -> tuple[float, float]:
    def call(job: str) -> str:
        script = [peer_python("sb3"), ROOT / "benchmarks/peers/sb3_untuned.py"]
        arguments = [job, env_type, str(STEPS), str(seed), scratch]
        return subprocess.check_output([*script, *arguments], text=True)

    start = time.perf_counter()
    call("train")
    seconds = time.perf_counter() - start
    return float(call("test").split()[-1]), seconds


def measure(learner: str, name: str, seed: int, results: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        run = TASKS[name].env_type, seed, scratch
        score, seconds = run_sb3(*run) if learner == "sb3" else run_tfrl(learner, *run)
    line = {"learner": learner, "task": name, "seed": seed, "return": score, "seconds": seconds}
    with results.open("a") as file:
        file.write(json.dumps(line) + "\n")


def print_table(results: Path, learners: list[str], names: list[str], seeds: list[int]) -> None:
    found = {(each["learner"], each["task"], each["seed"]): each for each in lines_of(results)}
    scores: dict[str, list[np.ndarray]] = {learner: [] for learner in learners}
    seconds = dict.fromkeys(learners, 0.0)
    print("| Task | Learner | Each seed | Mean | Normalised | Seconds |\n|---|---|---|---|---|---|")
    for name in names:
        task = TASKS[name]
        for learner in learners:
            returns = np.array([found[learner, name, seed]["return"] for seed in seeds])
            scores[learner].append((returns - task.random) / (task.solved - task.random))
            seconds[learner] += (took := found[learner, name, seeds[0]]["seconds"])
            print(
                f"| {name}{' (held out)' * (name in HELD_OUT)} | {learner} | "
                f"{', '.join(f'{each:.4g}' for each in returns)} | {returns.mean():.4g} | "
                f"{scores[learner][-1].mean():.2f} | {took:.1f} |"
            )
    for learner, own in scores.items():
        line = f"{learner}: interquartile mean {interquartile_mean(np.ravel(own)):.3f}"
        line += f", {seconds[learner]:.0f} s"
        if learner != "sb3" and "sb3" in scores:
            lead = np.mean(own, 1) - np.mean(scores["sb3"], 1)
            line += f", {seconds[learner] / seconds['sb3']:.2f} of sb3's time; matches or beats it "
            line += f"on {(lead >= -MATCH_MARGIN).sum()} of {len(names)}"
        print(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="tuned,held_out", help="or among " + ", ".join(TASKS))
    parser.add_argument("--learners", default="general,sb3")
    parser.add_argument("--seeds", default=",".join(map(str, SEEDS)))
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="for the untimed seeds")
    parser.add_argument("--results", type=Path, default=ROOT / "logs/general.jsonl")
    options = parser.parse_args()
    groups = {"tuned": TUNED, "held_out": HELD_OUT} | {name: [name] for name in TASKS}
    names = [name for each in options.only.split(",") for name in groups[each]]
    learners, seeds = options.learners.split(","), list(map(int, options.seeds.split(",")))
    options.results.touch()
    done = {(each["learner"], each["task"], each["seed"]) for each in lines_of(options.results)}
    for some_seeds, jobs in ((seeds[:1], 1), (seeds[1:], options.jobs)):
        runs = [(each, name, seed) for name in names for seed in some_seeds for each in learners]
        with ThreadPoolExecutor(jobs) as pool:
            waiting = [run for run in runs if run not in done]
            list(pool.map(lambda run: measure(*run, options.results), waiting))
    print_table(options.results, learners, names, seeds)


if __name__ == "__main__":
    main()
