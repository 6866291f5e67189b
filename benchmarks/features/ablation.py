"""Reproduces the tables in docs/features/auxiliary.md and docs/features/ensemble.md.

python -m benchmarks.features.ablation [--only tasks,ensemble] [--jobs 2] [--seeds 101,102,103]

A score is the mean of the training episodes in the last tenth of the run. The steps to reach the
first side's score are read from means over a tenth of the run, so that side's own share is below 1.
"""

import argparse
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tfrl
from benchmarks.harness import ROOT, lines_of

TASKS = ("value_replay", "reward_prediction", "pixel_control")
ALL_THREE = {"auxiliary_tasks": ",".join(TASKS)}
FORAGING = {"env_type": "Foraging-v0"}
ENSEMBLE = {"ensemble_repeats": "2,4,6", "share_with_parent": "encoder"}


class Study(NamedTuple):
    flags: dict
    metric: str
    sides: dict[str, dict]


STUDIES = {
    "tasks": Study(
        FORAGING,
        "extrinsic_reward_per_step",
        {
            "plain": {},
            **{each: {"auxiliary_tasks": each, "auxiliary_weights": "0.1"} for each in TASKS},
            "all three": ALL_THREE | {"auxiliary_weights": "0.1,0.1,0.1"},
        },
    ),
    "ensemble": Study(
        # Its members split the steps between them, and are still far from their best at 400k.
        FORAGING | {"repeat_filler": 0, "max_timestep": 1_500_000},
        "extrinsic_reward_per_step",
        {
            **{f"repeat {each}": {"action_repeat": each} for each in (2, 4, 6)},
            **{rule: ENSEMBLE | {"ensemble_switching": rule} for rule in ("snap", "depletion")},
        },
    ),
    "minigrid": Study(
        {"env_type": "MiniGrid-DoorKey-6x6-v0", "env_backend": "envpool", "max_timestep": 200_000},
        "extrinsic_reward",
        {"plain": {}, "all three": ALL_THREE},
    ),
    "pendulum": Study(
        {"env_type": f"{ROOT}/benchmarks/features/sparse_pendulum.py:SparsePendulum"}
        | {"max_timestep": 150_000, "batch_size": 64, "minibatch_size": 128},
        "extrinsic_reward",
        {
            **{f"repeat {each}": {"action_repeat": each} for each in (1, 3, 4)},
            **{
                f"1 and 4, interval {each}": {
                    "ensemble_repeats": "1,4",
                    "ensemble_review_interval": each,
                }
                for each in (20, 2)
            },
        },
    ),
}


class Curve(NamedTuple):
    shares: np.ndarray
    """Of the run's steps."""
    scores: np.ndarray
    seconds: float

    def share_to_reach(self, score: float) -> float:
        return min(self.shares[self.scores >= score], default=np.inf)


def curve(flags: dict, metric: str) -> Curve:
    with tempfile.TemporaryDirectory() as folder:
        quiet = {"show_episodes": "none", "validation_episode_count": 0, "log_dir": folder}
        steps = tfrl.train(None, flags | quiet, isolate=True).global_step
        rows = [row for path in Path(folder).glob("performance/*") for row in lines_of(path)]
        seconds = lines_of(Path(folder, "metrics.jsonl"))[-1]["wall_time"]
    ends, scores = np.array([(row["global_step"] / steps, row[metric]) for row in rows]).T
    shares = np.linspace(0.1, 1, 46)
    means = [scores[(ends > share - 0.1) & (ends <= share)].mean() for share in shares]
    return Curve(shares, np.array(means), seconds)


def report(name: str, curves: dict[str, list[Curve]]) -> None:
    baseline = statistics.mean(each.scores[-1] for each in next(iter(curves.values())))
    print(f"\n| {name} | Scores | Mean | Share of the steps to reach {baseline:.3g} | Seconds |")
    print("|---|---|---|---|---|")
    for side, own in curves.items():
        scores = [each.scores[-1] for each in own]
        shares = (each.share_to_reach(baseline) for each in own)
        cells = (
            ", ".join(f"{each:.3f}" for each in scores),
            f"{statistics.mean(scores):.3f}",
            ", ".join(f"{each:.2f}".replace("inf", "never") for each in shares),
            f"{statistics.mean(each.seconds for each in own):.0f}",
        )
        print(f"| {side} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=",".join(STUDIES))
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seeds", default="101,102,103")
    options = parser.parse_args()
    with ThreadPoolExecutor(options.jobs) as pool:
        pending = {
            name: {
                side: [
                    pool.submit(curve, study.flags | flags | {"seed": seed}, study.metric)
                    for seed in options.seeds.split(",")
                ]
                for side, flags in study.sides.items()
            }
            for name in options.only.split(",")
            for study in [STUDIES[name]]
        }
        for name, sides in pending.items():
            report(name, {k: [each.result() for each in own] for k, own in sides.items()})


if __name__ == "__main__":
    main()
