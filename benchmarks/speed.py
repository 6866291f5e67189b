"""Runs tfrl and its peers in turn on the same work, and prints median ratios.

python benchmarks/speed.py [--only gymnasium,graph] [--rounds 3]

Each peer is installed into a virtual environment of its own under benchmarks/.peers. Run this on
an idle machine. docs/performance.md describes the method.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from runs import lines_of, tested, tfrl

HERE = Path(__file__).resolve().parent
PEER_INSTALLS = {
    "sb3": [
        ["torch==2.13.0"],
        ["stable-baselines3", "sb3-contrib", "ale-py", "opencv-python-headless"],
    ],
    "rejax": [["rejax", "gymnax<1"]],
}
SHAPES = {"environment_count": 8, "batch_size": 128, "epoch_count": 4, "minibatch_size": 256}
WIDE = SHAPES | {"environment_count": 64, "minibatch_size": 2048}
# The peers normalise nothing by default.
PLAIN = {
    "env_type": "CartPole-v1",
    "preset": "none",
    "normalize_observations": False,
    "normalize_rewards": False,
}


def peer_python(peer: str) -> Path:
    folder = HERE / ".peers" / peer
    if not (folder / "installed").exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        for packages in PEER_INSTALLS[peer]:
            subprocess.run(
                [folder / "bin/python", "-m", "pip", "install", "-q", *packages], check=True
            )
        (folder / "installed").touch()
    return folder / "bin/python"


class Bench:
    """Each measurement is a method that returns its figures by name."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        self.seed = 100
        self._best_threads: dict[str, int] = {}

    def sb3(self):
        return {"sb3": self._peer("sb3", SHAPES | {"job": "mlp", "steps": 60_000})}

    def gymnasium(self):
        return {"gymnasium": self._speed(800_000, env_backend="gymnasium")}

    def singly(self):
        return {"singly": self._speed(300_000, env_backend="gymnasium", use_vector_form=False)}

    def graph(self):
        return {"graph": self._speed(2_000_000)}

    def unrecorded(self):
        return {"unrecorded": self._speed(2_000_000, show_episodes="none")}

    def rejax(self):
        return {"rejax": self._peer("rejax", SHAPES | {"steps": 1_500_000})}

    def wide(self):
        theirs = self._peer("rejax", WIDE | {"steps": 1_500_000})
        return {"wide": self._speed(3_000_000, **WIDE), "rejax_wide": theirs}

    def asynchronous(self):
        flags = {"asynchronous": True, "thread_count": 2, "environment_count": 16}
        return {"asynchronous": self._speed(2_500_000, **flags)}

    def lstm(self):
        ours = self._speed(120_000, env_backend="gymnasium", network_has_internal_state=True)
        return {
            "lstm": ours,
            "sb3_lstm": self._peer("sb3", SHAPES | {"job": "lstm", "steps": 5000}),
        }

    def pong(self):
        flags = {"env_type": "PongNoFrameskip-v4", "preset": "auto", "show_episodes": "best"}
        ours = self._speed(5 * 1024, validation_episode_count=0, save_interval_step=10**6, **flags)
        return {
            "pong": ours,
            "sb3_pong": self._peer("sb3", SHAPES | {"job": "pong", "steps": 3072}),
        }

    def td3(self):
        """One gradient step for each step of Gymnasium's Pendulum, 32 at a time."""
        flags = {"algorithm": "td3", "env_type": "Pendulum-v1", "env_backend": "gymnasium"}
        flags |= {
            "environment_count": 1,
            "batch_size": 32,
            "minibatch_count": 32,
            "replay_start": 32,
        }
        ours = self._speed(20_000, **flags)
        return {"td3": ours, "sb3_td3": self._peer("sb3", {"job": "td3", "steps": 3000})}

    def process(self):
        """Whole training processes with tuned settings, then tests of what they learned."""
        folder, model = self._folder(), str(self._folder() / "model.zip")
        flags = {"env_type": "CartPole-v1", "env_backend": "gymnasium", "max_timestep": 100_000}
        empty_cache = {"TFRL_CACHE_DIR": str(self._folder())}
        ours = tfrl("train", flags | {"log_dir": folder, "seed": self.seed}, empty_cache).seconds
        work = {"steps": 100_000, "path": model}
        theirs = self._peer("sb3", work | {"job": "tuned", "seed": self.seed}, timed=True)
        test = [sys.executable, HERE / "timed_test.py", folder, "1000"]
        return {
            "process_seconds": ours,
            "sb3_process_seconds": theirs,
            "process_score": tested(folder)["extrinsic_reward"],
            "needed_score": 495,
            "sb3_process_score": self._run_peer("sb3", work | {"job": "score"}, 1)[0],
            "test": float(subprocess.check_output(test)),
            "sb3_test": self._peer("sb3", work | {"job": "evaluation", "episodes": 1000}),
        }

    def scaling(self):
        shorter, short = self._train(400_000)
        longer, long = self._train(4_000_000)
        many, crowded = self._train(1_000_000, environment_count=80)
        return {
            "megabytes": short / 1e6,
            "megabytes_longer": long / 1e6,
            "megabytes_crowded": crowded / 1e6,
            "shorter": shorter,
            "longer": longer,
            "crowded": many,
        }

    def limits(self):
        return json.loads(subprocess.check_output([sys.executable, HERE / "limits.py"]))

    def _speed(self, steps: int, **flags: object) -> float:
        return self._train(steps, **flags)[0]

    def _train(self, steps: int, **flags: object) -> tuple[float, int]:
        """Steps per second after the first report, which holds the compiling; and peak memory."""
        folder = self._folder()
        run = tfrl("train", PLAIN | SHAPES | flags | {"max_timestep": steps, "log_dir": folder})
        first, *_, last = lines_of(folder / "metrics.jsonl")
        seconds = last["wall_time"] - first["wall_time"]
        return (last["global_step"] - first["global_step"]) / seconds, run.peak_bytes

    def _peer(self, peer: str, work: dict, timed: bool = False) -> float:
        """The first round tries one thread and all cores, and later rounds keep the better."""
        key = json.dumps([peer, work.get("job"), work.get("environment_count")])
        counts = [self._best_threads[key]] if key in self._best_threads else {1, os.cpu_count()}
        figures = {threads: self._run_peer(peer, work, threads)[timed] for threads in counts}
        self._best_threads[key] = (min if timed else max)(figures, key=figures.get)
        return figures[self._best_threads[key]]

    def _run_peer(self, peer: str, work: dict, threads: int) -> tuple[float, float]:
        """The figure that it prints, and the process's seconds."""
        command = [peer_python(peer), HERE / f"peer_{peer}.py", json.dumps(work), str(threads)]
        start = time.perf_counter()
        output = subprocess.check_output(command, text=True)
        return float(output.split()[-1]), time.perf_counter() - start

    def _folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))


class Row(NamedTuple):
    work: str
    ours: str
    theirs: str
    target: float
    at_most: bool = False


ROWS = [
    Row("Gymnasium's CartPole, vector form / Stable-Baselines3", "gymnasium", "sb3", 4),
    Row("The same, without its vector form", "singly", "sb3", 2),
    Row("Graph CartPole / Stable-Baselines3", "graph", "sb3", 18),
    Row("Graph CartPole / rejax", "graph", "rejax", 1.1),
    Row("Graph CartPole, 64 x 128 / rejax", "wide", "rejax_wide", 1.4),
    Row("Asynchronous PPO, two threads / one", "asynchronous", "graph", 1.6),
    Row("LSTM / RecurrentPPO", "lstm", "sb3_lstm", 6),
    Row("TD3 / Stable-Baselines3", "td3", "sb3_td3", 3),
    Row("Pong / Stable-Baselines3", "pong", "sb3_pong", 1.3),
    Row(
        "Whole process, seconds / Stable-Baselines3",
        "process_seconds",
        "sb3_process_seconds",
        0.35,
        True,
    ),
    Row("Whole process, test return / 495", "process_score", "needed_score", 1),
    Row("Default recording / none", "graph", "unrecorded", 0.9),
    Row("Test of 1,000 episodes / evaluate_policy", "test", "sb3_test", 3),
    Row("Peak MB, ten times the steps", "megabytes_longer", "megabytes", 1.1, True),
    Row("Peak MB, ten times the environments", "megabytes_crowded", "megabytes", 1.1, True),
    Row("Speed, ten times the steps", "longer", "shorter", 1),
    Row("Speed, ten times the environments", "crowded", "shorter", 1),
]
MEASUREMENTS = [name for name in vars(Bench) if not name.startswith("_")]


def report(rounds: list[dict[str, float]]) -> None:
    print("| Work | tfrl | Beside | Median ratio | Target |\n|---|---|---|---|---|")
    for work, ours, theirs, target, at_most in ROWS:
        if ours in rounds[0] and theirs in rounds[0]:
            ratio = statistics.median(each[ours] / each[theirs] for each in rounds)
            is_met = ratio <= target if at_most else ratio >= target
            medians = [statistics.median(each[name] for each in rounds) for name in (ours, theirs)]
            verdict = f"{target} {'met' if is_met else 'MISSED'}"
            print(f"| {work} | {medians[0]:,.0f} | {medians[1]:,.0f} | {ratio:.2f} | {verdict} |")
    shown = {name for row in ROWS for name in (row.ours, row.theirs)}
    for name in (each for each in rounds[0] if each not in shown):
        print(f"{name}: {statistics.median(each[name] for each in rounds):,.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default=",".join(MEASUREMENTS), help=", ".join(MEASUREMENTS))
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.only.split(",")) - set(MEASUREMENTS):
        parser.error(f"unknown measurements: {', '.join(unknown)}")
    rounds = []
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch))
        for number in range(1, options.rounds + 1):
            bench.seed += 1
            rounds.append({})
            for name in options.only.split(","):
                figures = getattr(bench, name)()
                rounds[-1] |= figures
                print(f"round {number}:", {k: round(v, 1) for k, v in figures.items()}, flush=True)
    report(rounds)


if __name__ == "__main__":
    main()
