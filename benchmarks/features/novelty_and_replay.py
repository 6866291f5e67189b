"""Reproduces the tables in docs/features/novelty.md and docs/features/replay.md.

python -m benchmarks.features.novelty_and_replay [--only rooms,store] [--jobs 2] [--tune]

--tune tries each task's candidates, the same for every side, on other seeds. `chosen` holds the
winners. The store's times need an idle machine.
"""

import argparse
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import tfrl
from benchmarks.experience.store_costs import report_store_costs
from benchmarks.harness import lines_of

SEEDS = (101, 102, 103, 104, 105)
NOVELTY = {"with novelty": {"intrinsic_reward": True}, "without": {}}
EPISODIC = {"episodic": {"novelty": "episodic"}, "without": {}}
# The last two sides both take four times the gradient steps of the first.
REPLAY = {
    "PPO": {"epoch_count": 4},
    "with replay": {"epoch_count": 4, "replay_mean": 3},
    "with as many extra epochs": {"epoch_count": 16},
}
QUICK, QUICKER, SLOW = ({"learning_rate": each} for each in (1e-3, 3e-3, 3e-4))
EXPLORING = [QUICK, QUICK | {"entropy_coefficient": 0.03}, QUICKER]
RACING = [QUICK, QUICKER, SLOW, QUICK | {"batch_size": 128}]


class Task(NamedTuple):
    flags: dict
    sides: dict[str, dict]
    candidates: list[dict]
    chosen: tuple[int, ...]
    """Each side's candidate."""
    metric: str = "extrinsic_reward"
    goal: float | None = None
    """With one, the figure is the steps until validation reaches it; otherwise the final test."""
    seeds: tuple[int, ...] = SEEDS
    tuning: dict | None = None
    """A shorter budget for --tune."""


def minigrid(name: str, steps: int) -> dict:
    return {"env_type": f"MiniGrid-{name}-v0", "env_backend": "envpool", "max_timestep": steps}


def race(env_type: str) -> dict:
    shapes = {"environment_count": 8, "batch_size": 32, "save_interval_step": 1024}
    return {"env_type": env_type, "max_timestep": 100_000, "validation_episode_count": 16} | shapes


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
    "cartpole": Task(race("CartPole-v1"), REPLAY, RACING, (2, 0, 2), goal=495),
    "acrobot": Task(race("Acrobot-v1"), REPLAY, RACING, (0, 1, 0), goal=-85),
}


def figure(task: Task, flags: dict) -> float:
    """A race that is never won counts as its budget."""
    with tempfile.TemporaryDirectory() as folder:
        flags = task.flags | flags | {"log_dir": folder, "show_episodes": "none"}
        if task.goal is not None:
            return tfrl.train(
                None, flags, callback=lambda v: v.score >= task.goal, isolate=True
            ).global_step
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
                found.append(
                    (label, flags | candidate | (task.tuning or {}), (1, 2) if task.goal else (1,))
                )
            else:
                found.append((label, flags | candidate, task.seeds))
    return found


def main() -> None:
    known = [*TASKS, "store"]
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
            if name in TASKS
            for label, flags, seeds in trials(TASKS[name], options.tune)
        ]
        for name, label, futures in pending:
            figures = [each.result() for each in futures]
            listed = ", ".join(f"{each:.6g}" for each in figures)
            print(f"| {name} | {label} | {listed} | {statistics.mean(figures):.5g} |", flush=True)
    if "store" in names:
        report_store_costs()


if __name__ == "__main__":
    main()
