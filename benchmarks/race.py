"""Races tfrl, Stable-Baselines3 and SBX to a score, and prints the median times.

python -m benchmarks.race [--only cartpole,hopper] [--entrants tfrl,preset,sb3,sbx]

A time is that of the whole process, up to the first validation that reaches the score. Each run's
result is added to --results, and a run that is there already is not repeated, so delete that
file after a change. Start this on an idle machine. docs/performance.md describes the method.
"""

import argparse
import compileall
import contextlib
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.harness import ROOT, arguments_of, lines_of, peer_python

VALIDATIONS, EPISODES = 20, 10
SEEDS = (201, 202, 203, 204, 205)
"""The defaults were tuned on other seeds, of these tasks among others."""
OURS, PEERS = ("tfrl", "preset"), ("sb3", "sbx")
PATIENCE = 5
"""On a long task, a peer is stopped at this many times tfrl's median."""
SCORE = "validation_extrinsic_reward"


class Task(NamedTuple):
    env_type: str
    algorithm: str
    budget: int
    score: float
    trial: tuple[int, int]
    """The steps between which a peer is timed, to find its best thread count."""
    is_long: bool = False


TASKS = {
    "cartpole": Task("CartPole-v1", "ppo", 100_000, 475, (1024, 51_200)),
    "acrobot": Task("Acrobot-v1", "dqn", 100_000, -100, (500, 2000)),
    "pendulum": Task("Pendulum-v1", "sac", 20_000, -200, (300, 800)),
    "lunar_lander": Task("LunarLander-v3", "ppo", 1_000_000, 200, (16_400, 32_784)),
    "hopper": Task("Hopper-v5", "sac", 300_000, 2000, (10_200, 10_700), is_long=True),
    "half_cheetah": Task("HalfCheetah-v5", "sac", 300_000, 5000, (10_200, 10_700), is_long=True),
}


class Result(NamedTuple):
    seconds: float
    step: int
    outcome: str
    """reached, missed (the budget ran out) or stopped."""


def run_tfrl(task: Task, seed: int, has_preset: bool, cache: str) -> Result:
    """With its pictures, its report and its checkpoints."""
    with tempfile.TemporaryDirectory() as scratch:
        source = {"env_type": task.env_type}
        if not has_preset:
            factory = f"{ROOT}/benchmarks/environment/own.py:make"
            source = {"env_type": factory, "env_kwargs": {"name": task.env_type}}
        flags = source | {"algorithm": task.algorithm, "max_timestep": task.budget, "seed": seed}
        flags |= {"save_interval_step": task.budget // VALIDATIONS}
        flags |= {"validation_episode_count": EPISODES, "log_dir": f"{scratch}/run"}
        command = [sys.executable, ROOT / "train.py", *arguments_of(flags)]
        rows, variables = Path(scratch, "run/metrics.jsonl"), os.environ | {"TFRL_CACHE_DIR": cache}
        return watch(command, rows, task.score, stdout=subprocess.DEVNULL, env=variables)


def peer_command(peer: str, task: Task, threads: int, **work: object) -> list:
    work |= task._asdict() | {"peer": peer, "episodes": EPISODES}
    work["interval"] = task.budget // VALIDATIONS
    script = ROOT / "benchmarks/peers/race_entry.py"
    return [peer_python(peer), script, json.dumps(work), str(threads)]


def run_peer(peer: str, task: Task, seed: int, threads: int, cache: str, limit: float) -> Result:
    command = peer_command(peer, task, threads, job="race", seed=seed, cache=cache)
    with tempfile.NamedTemporaryFile() as rows:
        return watch(command, Path(rows.name), task.score, limit, stdout=rows)


def watch(command: list, rows: Path, score: float, limit: float = math.inf, **options) -> Result:
    """Runs the command until a line of `rows` has the score."""
    start, step, read = time.perf_counter(), 0, 0
    process = psutil.Popen(command, **options)
    try:
        while True:
            status, seconds = process.poll(), time.perf_counter() - start
            if rows.exists() and rows.stat().st_size > read:
                text = rows.read_bytes()[read:]
                read += len(text := text[: text.rfind(b"\n") + 1])
                for row in map(json.loads, text.splitlines()):
                    step = row["global_step"]
                    if row.get(SCORE, -math.inf) >= score:
                        return Result(seconds, step, "reached")
            if status:
                sys.exit(f"{' '.join(map(str, command))} failed.")
            if status == 0 or seconds > limit:
                return Result(seconds, step, "missed" if status == 0 else "stopped")
            time.sleep(0.02)
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            family = [*process.children(recursive=True), process]
            for each in family:
                with contextlib.suppress(psutil.NoSuchProcess):
                    each.kill()
            psutil.wait_procs(family, timeout=1)


def best_threads(peer: str, task: Task) -> int:
    def seconds(threads: int) -> float:
        command = peer_command(peer, task, threads, job="trial", seed=1, cache=None)
        return float(subprocess.check_output(command))

    return min({1, os.cpu_count()}, key=seconds)


def median_of(lines: list[dict]) -> tuple[float, bool]:
    """The median time, and whether it is only a lower bound, because a run was stopped."""
    times = [math.inf if each["outcome"] == "missed" else each["seconds"] for each in lines]
    at_worst = [each["seconds"] if each["outcome"] == "reached" else math.inf for each in lines]
    return statistics.median(times), statistics.median(at_worst) > statistics.median(times)


def measure(name: str, entrants: list[str], seeds: list[int], results: Path, caches: str) -> None:
    """On a long task, tfrl runs first, since its median sets the peers' limit.

    caches: an empty folder, for each entrant's compile cache.
    """
    task = TASKS[name]
    runs = [(each, seed) for seed in seeds[: 3 if task.is_long else None] for each in entrants]
    if task.is_long:
        runs.sort(key=lambda run: run[0] != "tfrl")
    for entrant, seed in runs:
        lines = [each for each in lines_of(results) if each["task"] == name]
        lines = [each for each in lines if each["seed"] in seeds]
        own = [each for each in lines if each["entrant"] == entrant]
        if any(each["seed"] == seed for each in own):
            continue
        line, cache = {"task": name, "entrant": entrant, "seed": seed}, f"{caches}/{entrant}"
        if entrant in OURS:
            result = run_tfrl(task, seed, entrant == "preset", cache)
        else:
            ours = [each for each in lines if each["entrant"] == "tfrl"]
            limit = PATIENCE * median_of(ours)[0] if task.is_long and ours else math.inf
            line["threads"] = own[0]["threads"] if own else best_threads(entrant, task)
            result = run_peer(entrant, task, seed, line["threads"], cache, limit)
        print(text := json.dumps(line | result._asdict()), flush=True)
        with results.open("a") as file:
            file.write(text + "\n")


def print_table(names: list[str], entrants: list[str], lines: list[dict]) -> None:
    print(f"\n| Task | {' | '.join(entrants)} | tfrl / the faster peer |")
    print("|---" * (len(entrants) + 2) + "|")
    marks, ratios = {"reached": "{:.1f}", "missed": "never", "stopped": ">{:.0f}"}, []
    for name in names:
        cells, medians = [name], {}
        for entrant in entrants:
            own = [each for each in lines if (each["task"], each["entrant"]) == (name, entrant)]
            medians[entrant] = seconds, is_bound = median_of(own)
            each_seed = ", ".join(marks[each["outcome"]].format(each["seconds"]) for each in own)
            cells.append(f"{'>' * is_bound}{seconds:.1f} ({each_seed})")
        if "tfrl" in medians and (peers := [medians[each] for each in PEERS if each in medians]):
            seconds, is_bound = min(peers)
            ratios.append(medians["tfrl"][0] / seconds)
            cells.append(f"{'<' * is_bound}{ratios[-1]:.2f}")
        print(f"| {' | '.join(cells)} |")
    if ratios and min(ratios) > 0:
        print(f"\nGeometric mean: {statistics.geometric_mean(ratios):.2f} (target: 0.33)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=",".join(TASKS))
    parser.add_argument("--entrants", default=",".join(OURS + PEERS))
    parser.add_argument("--seeds", default=",".join(map(str, SEEDS)))
    parser.add_argument("--results", type=Path, default=ROOT / "logs/race.jsonl")
    options = parser.parse_args()
    names, entrants = options.only.split(","), options.entrants.split(",")
    if unknown := (set(names) - set(TASKS)) | (set(entrants) - {*OURS, *PEERS}):
        parser.error(f"unknown: {', '.join(unknown)}")
    seeds = list(map(int, options.seeds.split(",")))
    options.results.parent.mkdir(exist_ok=True)
    options.results.touch()
    compileall.compile_dir(ROOT / "tfrl", quiet=1)  # As pip has done for the peers.
    for name in names:
        with tempfile.TemporaryDirectory() as caches:
            measure(name, entrants, seeds, options.results, caches)
    lines = [each for each in lines_of(options.results) if each["seed"] in seeds]
    print_table(names, entrants, lines)


if __name__ == "__main__":
    main()
