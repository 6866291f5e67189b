"""Prints the peak resident megabytes of a worker process, while PPO trains on plain CartPole."""

import contextlib
import subprocess
import sys
import tempfile
import time

import psutil

from benchmarks.harness import ROOT

FLAGS = "--env_type=CartPole-v1 --env_backend=gymnasium --nouse_vector_form --process_count=2"

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        # Without pictures, the workers are the learner's only children.
        flags = [*FLAGS.split(), "--show_episodes=none", "--max_timestep=50000"]
        command = [sys.executable, ROOT / "train.py", *flags, f"--log_dir={folder}"]
        learner, peak = psutil.Popen(command, stdout=subprocess.DEVNULL), 0
        while learner.poll() is None:
            with contextlib.suppress(psutil.Error):
                peak = max([peak, *(each.memory_info().rss for each in learner.children())])
            time.sleep(0.1)
    print(peak / 1e6)
