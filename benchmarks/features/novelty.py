"""Reproduces the table in docs/features/novelty.md.

python -m benchmarks.features.novelty [--only rooms,mountain_car] [--jobs 2] [--tune]

--tune tries each task's candidates, the same for every side, on other seeds. `chosen` holds the
winners.
"""

import argparse
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import tfrl
from benchmarks.harness import lines_of

SEEDS = (101, 102, 103, 104, 105)
NOVELTY = {"with novelty": {"intrinsic_reward": True}, "without": {}}
EPISODIC = {"episodic": {"novelty": "episodic"}, "without": {}}
QUICK, QUICKER = ({"learning_rate": each} for each in (1e-3, 3e-3))
EXPLORING = [QUICK, QUICK | {"entropy_coefficient": 0.03}, QUICKER]


class Task(NamedTuple):
    flags: dict
    sides: dict[str, dict]
    candidates: list[dict]
    chosen: tuple[int, ...]
    """Each side's candidate."""
    metric: str = "extrinsic_reward"
    seeds: tuple[int, ...] = SEEDS
    tuning: dict | None = None
    """A shorter budget for --tune."""


def minigrid(name: str, steps: int) -> dict:
    return {"env_type": f"MiniGrid-{name}-v0", "env_backend": "envpool", "max_timestep": steps}


TASKS = {
    "rooms": Task(
        {"env_type": "Rooms-v0", "max_timestep": 10**6}, NOVELTY, EXPLORING, (0, 0), "success"
    ),
    "mountain_car": Task({"env_type": "MountainCar-v0"}, NOVELTY, EXPLORING, (2, 2)),
    "key_corridor": Task(
        minigrid("KeyCorridorS3R2", 3 * 10**6),
        NOVELTY,
        [{"entropy_coefficient": each} for each in (0.01, 0.03)],
        (1, 1),
        tuning={"max_timestep": 10**6},
    ),
    # Not on EnvPool, whose rooms are laid out differently.
    "multi_room": Task({"env_type": "MiniGrid-MultiRoom-N4-S5-v0"}, EPISODIC, [{}], (0, 0)),
    "key_corridor_3": Task(
        minigrid("KeyCorridorS3R3", 2 * 10**6) | {"preset": "multi_room"},
        EPISODIC,
        [{}],
        (0, 0),
        seeds=SEEDS[:2],
    ),
}


def figure(task: Task, flags: dict) -> float:
    with tempfile.TemporaryDirectory() as folder:
        flags = task.flags | flags | {"log_dir": folder, "show_episodes": "none"}
        once = {"save_interval_step": 10**9, "validation_episode_count": 0}
        tfrl.train(None, flags | once | {"test_after_saving": True}, isolate=True)
        return lines_of(Path(folder, "test_statistics.log"))[-1][task.metric]


def trials(task: Task, tunes: bool) -> list[tuple[str, dict, tuple[int, ...]]]:
    """Each one's label, flags and seeds."""
    found = []
    for (side, flags), chosen in zip(task.sides.items(), task.chosen, strict=True):
        for candidate in task.candidates if tunes else [task.candidates[chosen]]:
            label = " ".join([side, *(f"--{k}={v}" for k, v in candidate.items())])
            if tunes:
                found.append((label, flags | candidate | (task.tuning or {}), (1,)))
            else:
                found.append((label, flags | candidate, task.seeds))
    return found


def main() -> None:
    known = list(TASKS)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=",".join(known), help="among " + ", ".join(known))
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--tune", action="store_true")
    options = parser.parse_args()
    names = options.only.split(",")
    if unknown := set(names) - set(known):
        parser.error(f"unknown tasks: {', '.join(unknown)}")
    print("| Task | Side | Seeds | Mean |\n|---|---|---|---|")
    with ThreadPoolExecutor(options.jobs) as pool:
        pending = [
            (name, label, [pool.submit(figure, TASKS[name], flags | {"seed": s}) for s in seeds])
            for name in names
            for label, flags, seeds in trials(TASKS[name], options.tune)
        ]
        for name, label, futures in pending:
            figures = [each.result() for each in futures]
            listed = ", ".join(f"{each:.6g}" for each in figures)
            print(f"| {name} | {label} | {listed} | {statistics.mean(figures):.5g} |", flush=True)


if __name__ == "__main__":
    main()
