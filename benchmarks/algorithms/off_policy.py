"""Reproduces the tables in docs/algorithms/off_policy.md.

python -m benchmarks.algorithms.off_policy [--only pendulum,reach] [--jobs 2] [--seeds 101,102,103]

A score is from 100 greedy test episodes of the last checkpoint. `speed` needs an idle machine.
"""

import argparse
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import tfrl
from benchmarks.harness import lines_of
from benchmarks.training.speed import Bench

TD3 = {"algorithm": "td3"}
HINDSIGHT = {"with hindsight": {"hindsight": True}, "without": {}}
REACH = TD3 | {"env_type": "PointReach-v0"}
PER_AXIS, TWO_AGENTS = (
    {"env_kwargs": each} for each in ({"reward_per_axis": True}, {"agent_count": 2})
)


class Study(NamedTuple):
    flags: dict
    metric: str
    sides: dict[str, dict]


PENDULUM = TD3 | {"env_type": "Pendulum-v1"}
RETURN_TARGETS = {
    "plain": {},
    "n = 5": {"n_step": 5},
    "floating n": {"n_step": 5, "floating_n": True},
    "lambda credit": {"n_step": 5, "credit": "lambda", "gae_lambda": 0.8},
}
SAMPLING_AND_FREEZING = {
    "curiosity priority": {"replay_priority": "curiosity"},
    "encoder freezing": {"encoder_trainable_steps": 500, "encoder_frozen_steps": 500},
}
STRUCTURE = {
    "plain": {},
    "objectives": PER_AXIS,
    "attention": PER_AXIS | {"objective_attention": True},
    "two agents, one group": TWO_AGENTS,
    "two agents, a group each": TWO_AGENTS | {"agent_groups": "0,1"},
}
# The early ones stop while the plain learner is still improving, so that a gain could show.
STUDIES = {
    "pendulum": Study(
        PENDULUM,
        "extrinsic_reward",
        {"DDPG": {"algorithm": "ddpg"}, "TD3": {}} | SAMPLING_AND_FREEZING,
    ),
    "reach": Study(REACH, "success", HINDSIGHT),
    "maze": Study(TD3 | {"env_type": "PointMaze_UMaze-v3"}, "success", HINDSIGHT),
    "pendulum_early": Study(
        PENDULUM | {"max_timestep": 5000},
        "extrinsic_reward",
        RETURN_TARGETS | SAMPLING_AND_FREEZING,
    ),
    "structure": Study(REACH | {"hindsight": True, "max_timestep": 5000}, "success", STRUCTURE),
    "structure_early": Study(
        REACH | {"hindsight": True, "max_timestep": 2500}, "success", STRUCTURE
    ),
}


def score(flags: dict, metric: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        once = {
            "save_interval_step": 10**9,
            "validation_episode_count": 0,
            "test_after_saving": True,
        }
        tfrl.train(None, flags | once | {"log_dir": folder, "show_episodes": "none"}, isolate=True)
        return lines_of(Path(folder, "test_statistics.log"))[-1][metric]


def report_speed(rounds: int = 3) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch))
        pairs = [bench.td3() for _ in range(rounds)]
    for each in pairs:
        ours, theirs = each["td3"], each["sb3_td3"]
        print(f"TD3: {ours:,.0f} steps/s against the peer's {theirs:,.0f}: {ours / theirs:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=",".join([*STUDIES, "speed"]))
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seeds", default="101,102,103")
    options = parser.parse_args()
    names, seeds = options.only.split(","), options.seeds.split(",")
    print("| Task | Side | Seeds | Mean |\n|---|---|---|---|")
    with ThreadPoolExecutor(options.jobs) as pool:
        pending = [
            (
                name,
                side,
                [pool.submit(score, study.flags | own | {"seed": s}, study.metric) for s in seeds],
            )
            for name in names
            if name != "speed"
            for study in [STUDIES[name]]
            for side, own in study.sides.items()
        ]
        for name, side, futures in pending:
            figures = [each.result() for each in futures]
            listed = ", ".join(f"{each:.4g}" for each in figures)
            print(f"| {name} | {side} | {listed} | {statistics.mean(figures):.4g} |", flush=True)
    if "speed" in names:
        report_speed()


if __name__ == "__main__":
    main()
