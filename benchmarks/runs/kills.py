"""Kills a run with SIGKILL at random moments, and compares its end with the unbroken run's.

    python -m benchmarks.runs.kills [--kills 50]

Every third kill waits for a checkpoint or replay file to be half written, and every tenth comes
during start-up. A resume is good if it starts from the newest checkpoint without a warning.
"""

import argparse
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import ROOT, lines_of
from tfrl.runs.checkpoints import Checkpoints, read_checkpoint
from tfrl.runs.folder import RunFolder

STEPS_PER_KILL = 12_000
FLAGS = {
    "env_type": "CartPole-v1",
    "preset": "none",
    "thread_count": 2,
    "batch_size": 32,
    "big_batch_size": 16,
    "learning_rate_schedule": "linear",
    "intrinsic_reward": True,
    "replay_mean": 1.5,
    "replay_priority": "value_error",
    "save_interval_step": 2500,
    "validation_episode_count": 2,
}


def start(folder: Path, steps: int) -> subprocess.Popen:
    flags = FLAGS | {"log_dir": folder, "max_timestep": steps}
    with folder.with_suffix(".out").open("w") as output:
        command = [sys.executable, ROOT / "train.py", *(f"--{k}={v}" for k, v in flags.items())]
        return subprocess.Popen(command, stdout=output, stderr=output)


def wait_for(condition, process: subprocess.Popen) -> None:
    while not condition():
        if process.poll() is not None:
            raise SystemExit(f"The run ended too early, with status {process.returncode}.")
        time.sleep(0.0005)


def is_saving(folder: Path) -> bool:
    return any(folder.glob("checkpoints/.*.partial"))


def resumed_well(folder: Path, step: int) -> bool:
    output = folder.with_suffix(".out").read_text()
    said = re.search(r"Resuming at step ([\d,]+)", output)
    is_quiet = "warning" not in output and "error:" not in output
    return is_quiet and (int(said[1].replace(",", "")) if said else 0) == step


def newest_step(folder: Path) -> int:
    return max(Checkpoints(RunFolder(folder)).steps(), default=0)


def kill_once(folder: Path, steps: int, number: int, chance: random.Random) -> tuple[bool, bool]:
    """Whether this start resumed well, and whether its kill tore a file."""
    step, process = newest_step(folder), start(folder, steps)
    if number % 10 == 9:
        wait_for(lambda: "Back end" in folder.with_suffix(".out").read_text(), process)
        time.sleep(chance.uniform(0, 6))
    else:
        goal = step + chance.randrange(STEPS_PER_KILL // 2)
        wait_for(lambda: newest_step(folder) > goal, process)
        time.sleep(chance.uniform(0, 0.3))
        if number % 3 == 0:
            wait_for(lambda: is_saving(folder), process)
    process.kill()
    process.wait()
    return resumed_well(folder, step), is_saving(folder)


def outcome(folder: Path) -> dict:
    last = Checkpoints(RunFolder(folder)).latest()
    best = read_checkpoint(folder / "checkpoints/best.npz")
    with np.load(folder / "checkpoints" / last.replay_file) as replay:
        store = {name: replay[name].tobytes() for name in replay}
    reports = lines_of(folder / "metrics.jsonl")
    steps = [row["global_step"] for row in reports]
    return {
        "weights": {name: each.tobytes() for name, each in last.weights.items()},
        "best": {name: each.tobytes() for name, each in best.weights.items()},
        "replay store": store,
        "episode logs": {path.name: path.read_text() for path in folder.glob("performance/*")},
        "validations": [r["validation_value"] for r in reports if "validation_value" in r],
        "no doubled report": steps == sorted(set(steps)),
    }


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--kills", type=int, default=50)
    kills, chance = parser.parse_args().kills, random.Random(0)
    steps = STEPS_PER_KILL * (kills + 2)
    with tempfile.TemporaryDirectory() as scratch:
        broken, unbroken = Path(scratch, "broken"), Path(scratch, "unbroken")
        results = []
        for number in range(kills):
            results.append(kill_once(broken, steps, number, chance))
            print(f"kill {number + 1}: step {newest_step(broken):,}, {results[-1]}", flush=True)
        step = newest_step(broken)
        ended_well = start(broken, steps).wait() == 0 and resumed_well(broken, step)
        start(unbroken, steps).wait()
        good = sum(each for each, _ in results[1:]) + ended_well
        print(
            f"{kills} kills, {sum(torn for _, torn in results)} inside a save, {good} good resumes"
        )
        ours, theirs = outcome(broken), outcome(unbroken)
        for name in ours:
            print(f"{name}: {'identical' if ours[name] == theirs[name] else 'DIFFERENT'}")
        sys.exit(good < kills or ours != theirs)


if __name__ == "__main__":
    main()
