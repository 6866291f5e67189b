"""Prints the steps per second of `tfrl test` on a run, without TensorFlow's import."""

import sys
import time

from tfrl.commands.test import test_run
from tfrl.system.tensorflow_setup import import_tensorflow, take_over_process

if __name__ == "__main__":
    take_over_process()
    import_tensorflow(is_small=True)
    start = time.perf_counter()
    line = test_run({"log_dir": sys.argv[1], "episode_count": sys.argv[2], "show_episodes": "none"})
    print(line["step"] * line["episode_count"] / (time.perf_counter() - start))
