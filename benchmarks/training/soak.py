"""Trains asynchronously with replay, recording and periodic tests, and watches for leaks.

python -m benchmarks.training.soak [--minutes 20]
"""

import argparse
import contextlib
import gc
import os
import signal
import statistics
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil

from benchmarks.harness import lines_of
from tfrl.cli.main import main as tfrl

SAMPLES, QUARTER = 100, 25
MOST_GROWTH = 1.05
FLAGS = {
    "env_type": "CartPole-v1",
    "env_backend": "gymnasium",
    "asynchronous": True,
    "thread_count": 2,
    "replay_mean": 1,
    "replay_priority": "value_error",
    "max_timestep": 10**10,
    "save_interval_step": 50_000,
    "test_after_saving": True,
    "episode_count": 10,
    "episode_disk_budget": 20,
}


def measure() -> dict[str, float]:
    from tensorflow.python.eager import context

    gc.collect()
    own, children = psutil.Process(), psutil.Process().children()
    return {
        "trainer MB": own.memory_info().rss / 1e6,
        "drawing MB": sum(each.memory_info().rss for each in children) / 1e6,
        "file handles": sum(each.num_fds() for each in (own, *children)),
        "threads": own.num_threads(),
        "traced functions": len(context.context().list_function_names()),
    }


def watch(folder: Path, minutes: float, samples: list[dict[str, float]]) -> None:
    while not (folder / "test_statistics.log").exists():
        time.sleep(1)
    while len(samples) < SAMPLES:
        time.sleep(60 * minutes / SAMPLES)
        samples.append(measure())
    os.kill(os.getpid(), signal.SIGTERM)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--minutes", type=float, default=20)
    minutes, samples = parser.parse_args().minutes, []
    with tempfile.TemporaryDirectory() as scratch, open(os.devnull, "w") as nowhere:
        folder = Path(scratch, "run")
        threading.Thread(target=watch, args=(folder, minutes, samples), daemon=True).start()
        with contextlib.redirect_stdout(nowhere):
            tfrl(["train", f"--log_dir={folder}", *(f"--{k}={v}" for k, v in FLAGS.items())])
        steps = lines_of(folder / "metrics.jsonl")[-1]["global_step"]
        print(f"{steps:,} steps, {len(lines_of(folder / 'test_statistics.log'))} tests")
    print("Medians of each quarter:")
    is_flat = len(samples) == SAMPLES
    for name in samples[0]:
        quarters = [
            statistics.median(each[name] for each in samples[first : first + QUARTER])
            for first in range(0, SAMPLES, QUARTER)
        ]
        print(f"  {name:18}" + "".join(f"{each:8.0f}" for each in quarters))
        is_flat &= quarters[-1] <= quarters[1] * MOST_GROWTH
    sys.exit(not is_flat)


if __name__ == "__main__":
    main()
