"""Reproduces the tables in docs/features/demonstrations.md.

python -m benchmarks.features.demonstrations [--only clone,fine_tuned] [--jobs 2] [--seeds 101,102]
"""

import argparse
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gymnasium as gym

import tfrl
from benchmarks.harness import ROOT, lines_of

RULE = f"{ROOT}/examples/rules.py:order_up_to"
INVENTORY = {"env_type": f"{ROOT}/examples/inventory.py:Inventory", "baselines": RULE}
MOUNTAIN = {"env_type": f"{__file__}:PaidAtTheFlag", "max_timestep": 50_000}
RUNS = {
    "clone": INVENTORY | {"algorithm": "bc", "demonstrations": RULE},
    "fine_tuned": INVENTORY | {"demonstrations": RULE, "max_timestep": 100_000},
    "sparse": MOUNTAIN | {"demonstrations": f"{__file__}:swing", "demonstration_count": 20},
    "sparse_alone": MOUNTAIN,
}


class PaidAtTheFlag(gym.Wrapper):
    """MountainCar that pays 1 at the flag and nothing else, so the return is the success rate."""

    def __init__(self):
        super().__init__(gym.make("MountainCar-v0"))

    def step(self, action):
        observation, _, terminated, truncated, info = self.env.step(action)
        return observation, float(terminated), terminated, truncated, info


def swing(observation, mask, generator):
    """Pushes the way that the car is moving."""
    return 2 if observation[1] > 0 else 0


def final_test(flags: dict) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        once = {"save_interval_step": 10**9, "validation_episode_count": 0}
        quiet = {"log_dir": folder, "show_episodes": "none", "test_after_saving": True}
        tfrl.train(None, flags | once | quiet, isolate=True)
        return lines_of(Path(folder, "test_statistics.log"))[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=",".join(RUNS))
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seeds", default="101,102,103,104,105")
    options = parser.parse_args()
    print("| Run | Each seed | Mean | Against the rule |\n|---|---|---|---|")
    with ThreadPoolExecutor(options.jobs) as pool:
        for name in options.only.split(","):
            seeded = [RUNS[name] | {"seed": seed} for seed in options.seeds.split(",")]
            tests = list(pool.map(final_test, seeded))
            returns = [each["extrinsic_reward"] for each in tests]
            rules = [each["baselines"][RULE] for each in tests if "baselines" in each]
            leads = (
                f"{r['difference'] / r['extrinsic_reward']:+.1%} {r['verdict']}" for r in rules
            )
            listed = ", ".join(f"{each:.4g}" for each in returns)
            print(
                f"| {name} | {listed} | {statistics.mean(returns):.4g} | {', '.join(leads)} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
