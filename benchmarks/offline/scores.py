"""The table of scores in docs/features/logs.md: each policy's mean on the true system.

python -m benchmarks.offline.scores [--only dryer,hopper] [--learners iql,d3rlpy] [--seeds 401,402]

Each seed has a log of its own. Results are kept in logs/offline/scores.jsonl, and not run again.
"""

import argparse
import json
import statistics
import subprocess
import time
from pathlib import Path

from benchmarks.harness import ROOT, lines_of, peer_python
from benchmarks.offline import systems
from tfrl.commands.startup.logs import settings_for_size

FOLDER = ROOT / "logs/offline"
RESULTS = FOLDER / "scores.jsonl"
LEARNERS = ("bc", "iql", "td3_bc", "d3rlpy")
DISCRETE = ("cartpole", "acrobot")


def peer(
    log: Path, name: str, steps: int, width: int, seed: int, threads: int, episodes: int
) -> dict:
    script = ROOT / "benchmarks/peers/d3rlpy_offline.py"
    given = map(
        str, (peer_python("d3rlpy"), script, log, name, steps, width, seed, threads, episodes)
    )
    done = subprocess.run([*given], capture_output=True, text=True, check=True, cwd=FOLDER)
    return json.loads(done.stdout.splitlines()[-1])


def score(name: str, learner: str, seed: int) -> dict:
    log, start = systems.log_of(name, seed, FOLDER), time.perf_counter()
    if learner == "d3rlpy":  # As many gradient steps as tfrl takes, on the whole log.
        steps = settings_for_size(int(0.7 * systems.SAC_BUDGET / 2))["max_timestep"]
        found = peer(log, "iql", steps, 256, seed, 1, systems.SYSTEMS[name].episode_count)
        return {"score": found["return"], "seconds": time.perf_counter() - start}
    run = FOLDER / f"{name}_{learner}_{seed}"
    seconds = systems.train(name, log, run, {"algorithm": learner, "seed": seed})
    measure = "reward per step" if name == "dryer" else "return"
    latest, best = (systems.true_scores(name, run, each)[measure] for each in ("latest", "best"))
    return {"score": latest, "best": best, "seconds": seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="dryer,cartpole,pendulum,hopper")
    parser.add_argument("--learners", default=",".join(LEARNERS))
    parser.add_argument("--seeds", default="401,402,403,404,405")
    options = parser.parse_args()
    print("| Log | Learner | Each seed | Mean | Best checkpoints | Seconds |")
    for name in options.only.split(","):
        for learner in options.learners.split(","):
            if (learner == "d3rlpy" and name != "hopper") or (
                learner == "td3_bc" and name in DISCRETE
            ):
                continue
            rows = []
            for seed in map(int, options.seeds.split(",")):
                key = {"log": name, "learner": learner, "seed": seed}
                known = lines_of(RESULTS) if RESULTS.exists() else []
                if not (row := next((x for x in known if key.items() <= x.items()), None)):
                    row = key | score(name, learner, seed)
                    with RESULTS.open("a") as file:
                        print(json.dumps(row), file=file)
                rows.append(row)
            each = ", ".join(f"{row['score']:.4g}" for row in rows)
            means = (
                statistics.fmean(x.get(k, x["score"]) for x in rows)
                for k in ("score", "best", "seconds")
            )
            print(
                f"| {name} | {learner} | {each} | {' | '.join(f'{x:.4g}' for x in means)} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
