"""The speeds in docs/features/logs.md. Run it on an idle machine.

python -m benchmarks.offline.speed [steps] [loading]

steps: gradient steps a second on a log of Hopper, with minibatches of 256, beside d3rlpy at the
better of one and two threads. loading: `tfrl check` on ten million rows, as CSV and as Parquet.
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks import harness
from benchmarks.offline import systems
from benchmarks.offline.scores import FOLDER, peer

ROWS = 10_000_000


def own_speed(log: Path, algorithm: str, width: int) -> float:
    """From the first report, which includes the compiling, to the last."""
    flags = {"algorithm": algorithm, "hidden_sizes": f"{width},{width}", "activation": "relu"}
    flags |= {"max_timestep": 2**20 // width, "save_interval_step": 10**9}
    with tempfile.TemporaryDirectory() as run:
        systems.train("hopper", log, Path(run), flags | {"validation_episode_count": 0})
        first, *_, last = harness.lines_of(Path(run, "metrics.jsonl"))
    return (last["global_step"] - first["global_step"]) / (last["wall_time"] - first["wall_time"])


def steps() -> None:
    log = systems.log_of("hopper", 401, FOLDER)
    print("| Algorithm | Width | tfrl | d3rlpy | Ratio |")
    for algorithm, width in (("iql", 128), ("iql", 256), ("td3_bc", 256)):
        theirs = max(peer(log, algorithm, 800, width, 1, n, 0)["steps_per_second"] for n in (1, 2))
        ours = own_speed(log, algorithm, width)
        print(
            f"| {algorithm} | {width} | {ours:.0f} | {theirs:.0f} | {ours / theirs:.1f} |",
            flush=True,
        )


def write_large_log(folder: Path) -> None:
    """With the dryer's columns, and a failed reading in every 100,000 rows."""
    generator = np.random.default_rng(0)
    columns = {"Timestamp": pa.array(np.datetime64("2005-01-01", "s") + 60 * np.arange(ROWS))}
    for name, mean in zip(systems.DRYER["COLUMNS"], (85, 8, 20, 55, -2), strict=True):
        is_failed = generator.random(ROWS) < 2e-6
        columns[name] = pa.array(generator.normal(mean, 3, ROWS).round(2), mask=is_failed)
    pyarrow.parquet.write_table(pa.table(columns), folder / "large.parquet")
    plain = pyarrow.csv.WriteOptions(quoting_style="none", null_string="Bad Input")
    pyarrow.csv.write_csv(pa.table(columns), folder / "large.csv", plain)


def loading() -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_large_log(Path(folder))
        for path in sorted(Path(folder).iterdir()):
            flags = harness.arguments_of(systems.SYSTEMS["dryer"].flags | {"demonstrations": path})
            start, peak = time.perf_counter(), 0
            check = psutil.Popen(
                [sys.executable, "-m", "tfrl", "check", *flags], stdout=subprocess.DEVNULL
            )
            while check.poll() is None:  # Its own count of the peak would begin at this process's.
                peak = max(peak, check.memory_info().rss)
                time.sleep(0.01)
            assert check.returncode == 0
            size, seconds = path.stat().st_size / 1e6, time.perf_counter() - start
            print(f"{path.name}, {size:.0f} MB: {seconds:.0f} s, {peak / 1e9:.2f} GB", flush=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ["steps", "loading"]:
        {"steps": steps, "loading": loading}[part]()
