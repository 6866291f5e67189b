"""Measures how many steps PPO needs for a score, with and without --replay_mean=2, untuned.

python -m benchmarks.features.replay_gain [--only general_hopper,...] [--seeds 100,...] [--jobs 2]
"""

import argparse
import functools
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor

import tfrl

SEEDS = ",".join(map(str, range(100, 110)))
GENERAL = {"preset": "general", "save_interval_step": 2048}
NONE = {"preset": "none", "environment_count": 8, "batch_size": 128, "save_interval_step": 1024}
TASKS = {
    "none_cartpole": (NONE, "CartPole-v1", 475),
    "none_acrobot": (NONE, "Acrobot-v1", -100),
    "none_inverted_pendulum": (NONE, "InvertedPendulum-v5", 950),
    "general_cartpole": (GENERAL, "CartPole-v1", 475),
    "general_acrobot": (GENERAL, "Acrobot-v1", -100),
    "general_pendulum": (GENERAL, "Pendulum-v1", -250),
    "general_lunar_lander": (GENERAL, "LunarLander-v3", 100),
    "general_hopper": (GENERAL, "Hopper-v5", 1000),
    "general_hopper_longer": (GENERAL | {"max_timestep": 300_000}, "Hopper-v5", 1000),
}
"""Each one's flags, its environment, and the score to reach."""


def steps_to_score(name: str, replay_mean: int, seed: int) -> int:
    """A run that never reaches it counts as its budget."""
    flags, env_type, score = TASKS[name]
    flags = {"max_timestep": 100_000} | flags | {"replay_mean": replay_mean, "seed": seed}
    with tempfile.TemporaryDirectory() as folder:
        flags |= {"log_dir": folder, "show_episodes": "none"}
        run = tfrl.train(env_type, flags, callback=lambda each: each.score >= score, isolate=True)
    return run.global_step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=",".join(TASKS))
    parser.add_argument("--seeds", default=SEEDS)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    seeds = [int(each) for each in options.seeds.split(",")]
    with ThreadPoolExecutor(options.jobs) as pool:
        for name in options.only.split(","):
            runs = (functools.partial(steps_to_score, name, mean) for mean in (0, 2))
            plain, replayed = (list(pool.map(each, seeds)) for each in runs)
            ratio = statistics.mean(replayed) / statistics.mean(plain)
            print(f"{name}: without {plain}, with {replayed}, ratio {ratio:.2f}", flush=True)


if __name__ == "__main__":
    main()
