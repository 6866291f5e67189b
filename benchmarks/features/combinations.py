"""Measures SAC and DQN with memory, and in games, all untuned.

python -m benchmarks.features.combinations [--only hidden_pendulum,...] [--seeds 101,...]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import ROOT, lines_of, tfrl

SEEDS = "101,102,103,104,105"
MEMORY = {"network_has_internal_state": True}
PENDULUM = {
    "env_type": f"{ROOT}/examples/hidden_pendulum.py:make",
    "algorithm": "sac",
    "max_timestep": 50_000,
}
CART_POLE = {"env_type": "CartPoleHiddenVelocity-v1", "algorithm": "dqn"}
TIC_TAC_TOE = {"env_type": "classic/tictactoe-v3", "algorithm": "dqn", "self_play": True}
SPREAD = {"env_type": "mpe2.simple_spread_v4:env", "env_kwargs": {"continuous_actions": True}}
RETURN, TEAM = ("extrinsic_reward", {}), ("team_return", {"episode_count": 300})
RUNS = {
    "hidden_pendulum": (PENDULUM | MEMORY, *RETURN),
    "hidden_pendulum_without_memory": (PENDULUM, *RETURN),
    "hidden_cartpole": (CART_POLE | MEMORY, *RETURN),
    "tic_tac_toe": (TIC_TAC_TOE, "loss_rate", {"opponent": "random", "episode_count": 2000}),
    "spread_sac": (SPREAD | {"algorithm": "sac"}, *TEAM),
    "spread_ppo": (SPREAD, *TEAM),
}
"""Each run's flags, the statistic that counts, and the flags of its last checkpoint's test."""


def score(name: str, seed: int) -> float:
    flags, statistic, test = RUNS[name]
    with tempfile.TemporaryDirectory() as scratch:
        run = {"log_dir": Path(scratch, "run"), "show_episodes": "none"}
        tfrl("train", run | {"seed": seed, "max_timestep": 200_000} | flags)
        tfrl("test", run | test)
        return lines_of(run["log_dir"] / "test_statistics.log")[-1][statistic]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=",".join(RUNS))
    parser.add_argument("--seeds", default=SEEDS)
    options = parser.parse_args()
    for name in options.only.split(","):
        scores = [score(name, int(seed)) for seed in options.seeds.split(",")]
        listed = ", ".join(f"{each:.4g}" for each in scores)
        print(f"{name}: {listed}; mean {np.mean(scores):.4g}", flush=True)


if __name__ == "__main__":
    main()
