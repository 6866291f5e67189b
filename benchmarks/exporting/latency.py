"""Times exported 64x64 policies: one row beside 1,000, and one ONNX step beside SB3's export.

python -m benchmarks.exporting.latency
"""

import functools
import statistics
import subprocess
import tempfile
import timeit
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime

import tfrl
from benchmarks.harness import ROOT, peer_python
from tfrl.commands.export import FORMATS

FLAGS = {"preset": "none", "max_timestep": 2000, "show_episodes": "none", "compilation": "graph"}


def microseconds(*calls, number: int) -> list[float]:
    """Each call's median over 15 turns, taken in alternation."""
    turns = [[timeit.timeit(call, number=number) for call in calls] for _ in range(15)]
    return [1e6 * statistics.median(each) / number for each in zip(*turns, strict=True)]


def measure(env_type: str, scratch: Path) -> None:
    run = tfrl.train(env_type, FLAGS | {"log_dir": scratch / "run"}).log_dir
    shape = gym.make(env_type).observation_space.shape
    rows = np.random.default_rng(0).normal(size=(1000, *shape)).astype(np.float32)
    one, all_rows = {"observation": rows[:1]}, {"observation": rows}
    for name, kind in FORMATS.items():
        # A model each, since LiteRT plans its memory anew when the batch's size changes.
        folder = tfrl.export(run, scratch / name, format=name)
        calls = (functools.partial(kind().load(folder), each) for each in (one, all_rows))
        single, batch = microseconds(*calls, number=100)
        print(f"| {env_type} | {name} | {single:.1f} | {batch:.0f} | {batch / single:.1f} |")
    script = ROOT / "benchmarks/peers/sb3_onnx.py"
    subprocess.run([peer_python("sb3"), script, env_type, scratch / "sb3.onnx"], check=True)
    sessions = map(
        onnxruntime.InferenceSession, (scratch / "onnx/policy.onnx", scratch / "sb3.onnx")
    )
    ours, theirs = microseconds(
        *(functools.partial(s.run, None, one) for s in sessions), number=2000
    )
    print(f"{env_type}, one step in ONNX Runtime: {ours:.1f} µs, and SB3's {theirs:.1f} µs")


if __name__ == "__main__":
    print("| Policy | Format | One row, µs | 1,000 rows, µs | Ratio |\n|---|---|---|---|---|")
    for each in ("CartPole-v1", "Pendulum-v1"):
        with tempfile.TemporaryDirectory() as folder:
            measure(each, Path(folder))
