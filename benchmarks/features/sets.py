"""Trains untuned PPO on sets and graphs, and compares it with each task's rule.

python -m benchmarks.features.sets [--only dispatch,tour,next_hop,speed] [--jobs 2]

docs/features/sets.md has the results and the method.
"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import ROOT, lines_of, peer_python, tfrl

SEEDS = (301, 302, 303, 304, 305)
"""The defaults were tuned on other seeds."""
DISPATCH, TASKS_FILE = f"{ROOT}/examples/dispatch.py", f"{ROOT}/benchmarks/environment/entities.py"
TARDINESS = f"{DISPATCH}:apparent_tardiness_cost"


class Task(NamedTuple):
    env_type: str
    entities: str
    steps: int
    rule: str
    tests: dict[str, dict]
    """The --env_kwargs of each test, by its title."""
    episodes: int = 1000


TASKS = {
    "dispatch": Task(
        f"{DISPATCH}:Dispatch",
        "observation",
        2_000_000,
        TARDINESS,
        {"32 jobs": {}, "64 jobs": {"backlog": 16, "arrivals": 48}},
    ),
    "tour": Task(
        f"{TASKS_FILE}:Tour",
        "cities",
        400_000,
        f"{TASKS_FILE}:nearest_neighbour",
        {"20 cities": {}},
    ),
    "next_hop": Task(
        f"{TASKS_FILE}:NextHop",
        "observation",
        60_000,
        "random",
        {"10 nodes": {}, "20 nodes": {"nodes": 20}},
    ),
}
LONG_QUEUE = Task(
    f"{DISPATCH}:Dispatch", "observation", 100_000, TARDINESS, {"50 jobs": {}}, episodes=100
)
FIFTY_JOBS = {"backlog": 50, "arrivals": 0}


def run(task: Task, seed: int, **flags: object) -> tuple[float, dict[str, tuple[float, float]]]:
    """The seconds of training, and for each test the agent's and the rule's mean return."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, scores = Path(scratch, "run"), {}
        flags |= {"env_type": task.env_type, "action_entities": task.entities, "seed": seed}
        seconds = tfrl("train", flags | {"max_timestep": task.steps, "log_dir": folder}).seconds
        for title, arguments in task.tests.items():
            test = {"env_kwargs": arguments, "baselines": task.rule, "show_episodes": "none"}
            tfrl("test", test | {"log_dir": folder, "episode_count": task.episodes})
            line = lines_of(folder / "test_statistics.log")[-1]
            scores[title] = (
                line["extrinsic_reward"],
                line["baselines"][task.rule]["extrinsic_reward"],
            )
    return seconds, scores


def listed(values: list[float], digits: int = 4) -> str:
    return f"{statistics.mean(values):.{digits}g} ({', '.join(f'{x:.{digits}g}' for x in values)})"


def print_scores(name: str, jobs: int) -> None:
    with ThreadPoolExecutor(jobs) as pool:
        results = list(pool.map(lambda seed: run(TASKS[name], seed), SEEDS))
    longest = max(seconds for seconds, _ in results)
    for title in TASKS[name].tests:
        pairs = [scores[title] for _, scores in results]
        ours, rule = (list(each) for each in zip(*pairs, strict=True))
        ratios = listed([first / second for first, second in pairs], 3)
        cells = f"{name}, {title}", listed(ours), listed(rule), ratios, f"{longest:.0f} s"
        print(f"| {' | '.join(cells)} |", flush=True)


def print_speed() -> None:
    """Whole commands, one at a time and in turns."""
    script, rows = ROOT / "benchmarks/peers/sb3_padded.py", dict[str, list]()
    peer = [peer_python("sb3"), script, json.dumps(FIFTY_JOBS), str(LONG_QUEUE.steps)]
    for seed in SEEDS:
        seconds, scores = run(LONG_QUEUE, seed, env_kwargs=FIFTY_JOBS)
        rows.setdefault("tfrl", []).append((seconds, *scores["50 jobs"]))
        start = time.time()
        end, *returns = json.loads(subprocess.check_output([*peer, str(seed)], cwd=ROOT))
        rows.setdefault("MaskablePPO", []).append((end - start, *returns))
    for name, own in rows.items():
        speeds = listed([LONG_QUEUE.steps / seconds for seconds, _, _ in own])
        print(f"| {name} | {speeds} | {listed([score / rule for _, score, rule in own], 3)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=",".join([*TASKS, "speed"]))
    parser.add_argument("--jobs", type=int, default=1, help="Runs at once, except for speed.")
    options = parser.parse_args()
    for name in options.only.split(","):
        print_speed() if name == "speed" else print_scores(name, options.jobs)


if __name__ == "__main__":
    main()
